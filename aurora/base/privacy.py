"""Keeping the libraries from reporting home, and secrets out of messages."""

import os
import re

NO_TELEMETRY = {
    "DVC_NO_ANALYTICS": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "ORT_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Ray sends one report even when opted out; nothing listens on the discard port.
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
}
_SECRET_NAME = re.compile(r"(AWS|MLFLOW|RAY)_\w*(KEY|KEY_ID|PASSWORD|TOKEN)")


def disable_telemetry() -> None:
    """Call this before importing the libraries."""
    os.environ.update(NO_TELEMETRY)


def redact(text: str) -> str:
    """`text` without the passwords of any address in it, or the secrets of the environment."""
    for name, value in os.environ.items():
        if _SECRET_NAME.fullmatch(name) and len(value) >= 8:
            text = text.replace(value, "***")
    return re.sub(r"://[^/\s]+@", "://***@", text)
