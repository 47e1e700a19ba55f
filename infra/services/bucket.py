"""Make the bucket. As a program, it serves the S3 server that the AWS variables name."""

import os
from collections.abc import Mapping
from contextlib import closing, suppress

import boto3
from botocore.config import Config

BUCKET = "aurora"


def prepare_bucket(environment: Mapping[str, str]) -> None:
    """Make the bucket if it is missing. Raises until the server can store an object in it."""
    client = boto3.Session().client(
        "s3",
        endpoint_url=environment["AWS_ENDPOINT_URL"],
        region_name=environment["AWS_DEFAULT_REGION"],
        aws_access_key_id=environment["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=environment["AWS_SECRET_ACCESS_KEY"],
        config=Config(retries={"total_max_attempts": 1}, read_timeout=10, proxies={}),
    )
    errors = client.exceptions
    with closing(client):
        with suppress(errors.BucketAlreadyExists, errors.BucketAlreadyOwnedByYou):
            client.create_bucket(Bucket=BUCKET)
        # The gateway answers before the volume server has joined; only a write needs them both.
        client.put_object(Bucket=BUCKET, Key=".ready", Body=b"ready")
        client.delete_object(Bucket=BUCKET, Key=".ready")


if __name__ == "__main__":
    prepare_bucket(os.environ)
