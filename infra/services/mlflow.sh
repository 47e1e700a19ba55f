#!/bin/sh
# Usage: mlflow.sh [MLFLOW_SERVER_FLAG...]
# An MLflow server with passwords. Its records go to the PostgreSQL server of the PG* variables,
# so no URI holds a secret, and its artifacts to the bucket of the AWS variables.
set -eu
: "${MLFLOW_TRACKING_USERNAME:?}" "${MLFLOW_TRACKING_PASSWORD:?}" "${MLFLOW_FLASK_SERVER_SECRET_KEY:?}"

MLFLOW_AUTH_CONFIG_PATH=$(dirname "$0")/mlflow-auth.ini
export MLFLOW_AUTH_CONFIG_PATH
export MLFLOW_AUTH_ADMIN_USERNAME="$MLFLOW_TRACKING_USERNAME"
export MLFLOW_AUTH_ADMIN_PASSWORD="$MLFLOW_TRACKING_PASSWORD"
export MLFLOW_DISABLE_TELEMETRY=true
# Features for language models: a download of their prices, and job runners that never idle.
export MLFLOW_MODEL_CATALOG_URI='' MLFLOW_ENABLE_AI_GATEWAY=false MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false

exec mlflow server --app-name basic-auth --workers 1 \
    --backend-store-uri postgresql+psycopg2:// --artifacts-destination s3://aurora/mlflow "$@"
