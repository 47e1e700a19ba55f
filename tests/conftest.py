import os
from pathlib import Path

import pytest

from aurora.base.privacy import disable_telemetry

DATASETS = Path(__file__).parents[2] / "shared" / "datasets"

# Whatever services the developer's shell points at, the tests must not reach them.
for _name in list(os.environ):
    if _name.startswith(("AURORA_", "AWS_", "DVC_", "MLFLOW_", "RAY_")):
        del os.environ[_name]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
disable_telemetry()


@pytest.fixture(scope="session")
def datasets():
    if not DATASETS.is_dir():
        pytest.skip("needs the public image sets in ../shared/datasets")
    return DATASETS
