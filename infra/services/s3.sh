#!/bin/sh
# Usage: s3.sh DATA_FOLDER [WEED_FLAG...]
# A SeaweedFS S3 server whose only account is the one in the usual AWS variables.
set -eu
# Without an account SeaweedFS would serve everybody.
: "${AWS_ACCESS_KEY_ID:?}" "${AWS_SECRET_ACCESS_KEY:?}" "${S3_SIGNING_KEY:?}"
data=$1
shift
# Its sockets in /tmp ask for no password.
umask 077

# The filer and the volume server have HTTP ports of their own, which know nothing of S3 accounts.
export WEED_JWT_SIGNING_KEY="$S3_SIGNING_KEY" WEED_JWT_SIGNING_READ_KEY="$S3_SIGNING_KEY"
export WEED_JWT_FILER_SIGNING_KEY="$S3_SIGNING_KEY" WEED_JWT_FILER_SIGNING_READ_KEY="$S3_SIGNING_KEY"

# With no peers the master skips its election. Volumes take disk space only as they fill.
exec weed -logtostderr=true server -dir="$data" -ip=127.0.0.1 -ip.bind=127.0.0.1 \
    -master.telemetry=false -master.peers=none -master.volumeSizeLimitMB=1024 \
    -volume.max=4096 -volume.preStopSeconds=0 \
    -s3 -s3.iam=false -s3.port.iceberg=0 "$@"
