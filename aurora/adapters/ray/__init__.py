"""Ray: the search, distributed training and remote tasks.

Ray reads these variables when it is imported, which importing any module here comes after.
"""

import os

from aurora.base.privacy import disable_telemetry


def cluster_address() -> str | None:
    """The cluster to join, or None to start a private Ray on this machine."""
    address = os.environ.get("RAY_ADDRESS", "")
    return None if address in ("", "local") else address


disable_telemetry()
os.environ.update(
    # A stray call after shutdown would otherwise start a Ray without the measures here.
    RAY_ENABLE_AUTO_CONNECT="0",
    RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
    RAY_TRAIN_ENABLE_PREEMPTION_WATCHER="0",  # the workers watch their own nodes
    # A worker's report blocks until the controller has polled its previous one.
    RAY_TRAIN_HEALTH_CHECK_INTERVAL_S="0.4",
    RAY_TRAIN_METRICS_ENABLED="0",
    TORCH_PROCESS_GROUP_SHUTDOWN_TIMEOUT_S="5",  # a hung worker delays the restart this long
    TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
    TUNE_DISABLE_STRICT_METRIC_CHECKING="1",  # most reports are progress, with no score
)
if cluster_address():
    os.environ.setdefault("RAY_TRAIN_ENABLE_STATE_TRACKING", "1")  # for the cluster's dashboard
else:
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # despite its name: stay on loopback
