"""Install, start or stop the local cluster. Its state is in .cluster/ of the checkout."""

import argparse
import os

from aurora.base.errors import exit_on_error
from infra.local import LocalCluster, tools


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m infra.local", description=__doc__)
    parser.add_argument("action", choices=["install", "up", "down"])
    action = parser.parse_args().action
    with exit_on_error():
        if action == "install":
            tools.install()
        elif action == "down":
            LocalCluster(tools.STATE).down()
        else:
            cluster = LocalCluster(tools.STATE)
            cluster.up()
            for name in ("RAY_ADDRESS", "AWS_ENDPOINT_URL", "MLFLOW_TRACKING_URI"):
                print(f"{name}={cluster.environment()[name]}")
            print(f"To use the cluster: source {os.path.relpath(cluster.environment_file)}")


if __name__ == "__main__":
    main()
