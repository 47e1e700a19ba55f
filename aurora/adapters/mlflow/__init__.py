"""MLflow: tracking, the registry and the served model.

MLflow reads these variables when it is imported, which importing any module here comes after.
"""

import os

from aurora.base.privacy import disable_telemetry

disable_telemetry()
# MLflow's own retries are minutes of silence; `reliably` waits out outages aloud instead.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
if os.environ.get("MLFLOW_S3_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT_URL"):
    # For artifacts that MLflow sends to S3 itself: some other servers refuse boto3's checksums.
    os.environ.setdefault("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required")
    os.environ.setdefault("AWS_RESPONSE_CHECKSUM_VALIDATION", "when_required")
