"""boto3 against a bucket and a metadata service that misbehave."""

import hashlib
import json
import time
import tracemalloc
from base64 import b64encode
from collections import Counter
from urllib.parse import unquote, urlsplit

import pytest
from loopback import serving, untrusted_tls

from aurora.adapters.s3 import S3Store, client, store
from aurora.adapters.storage import local_folder
from aurora.base import outages
from aurora.base.errors import AuroraError


def error(status, code, message=""):
    return status, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"


SLOW_DOWN, DENIED = error(503, "SlowDown"), error(403, "AccessDenied")


class Bucket:
    def __init__(self):
        self.objects = {f"photos/{n:02}.png": b"picture %d" % n for n in range(40)}
        #: For a key, or "" for the listing, the answers that come before the right one.
        self.faults = {}
        self.fetched, self.headers = Counter(), None

    def __call__(self, request):
        key = unquote(urlsplit(request.path).path).removeprefix("/bucket").lstrip("/")
        self.headers = request.headers
        if self.faults.get(key):
            return self.faults[key].pop(0)
        if request.command == "PUT":
            self.objects[key] = request.body
            return 200, ""
        if key:
            self.fetched[key] += 1
            return 200, self.objects[key]
        rows = (
            f"<Contents><Key>{name}</Key><ETag>{hash(data)}</ETag>"
            f"<Size>{len(data)}</Size></Contents>"
            for name, data in self.objects.items()
        )
        return 200, f"<ListBucketResult>{''.join(rows)}</ListBucketResult>"

    def is_copied_to(self, folder):
        files = {f"photos/{path.name}": path.read_bytes() for path in folder.glob("*.png")}
        return files == self.objects


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(outages, "RETRY_SECONDS", 0.01)
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    client.client.cache_clear()
    with serving(bucket := Bucket()) as address:
        for name, value in {
            "ENDPOINT_URL": address,
            "DEFAULT_REGION": "us-east-1",
            "ACCESS_KEY_ID": "key",
            "SECRET_ACCESS_KEY": "secret",
            "CONFIG_FILE": tmp_path / "none",
            "SHARED_CREDENTIALS_FILE": tmp_path / "none",
        }.items():
            monkeypatch.setenv(f"AWS_{name}", str(value))
        yield bucket
    client.client.cache_clear()


def test_a_download_sits_out_slow_down(bucket):
    bucket.faults = {"": [SLOW_DOWN] * 3, "photos/07.png": [SLOW_DOWN] * 7}
    assert bucket.is_copied_to(local_folder("s3://bucket/photos"))
    assert set(bucket.fetched.values()) == {1}


def test_a_failed_download_goes_on_where_it_stopped(bucket):
    bucket.faults = {"photos/30.png": [DENIED]}
    with pytest.raises(AuroraError, match="AccessDenied; check the AWS credentials"):
        local_folder("s3://bucket/photos")
    bucket.objects["photos/01.png"] = b"changed meanwhile"
    del bucket.objects["photos/02.png"]
    for _ in range(2):
        assert bucket.is_copied_to(local_folder("s3://bucket/photos"))
    assert [key for key, times in bucket.fetched.items() if times > 1] == ["photos/01.png"]


def list_files(directory):
    paths = (path for path in directory.rglob("*") if not path.name.startswith(".etags"))
    return {path.relative_to(directory).as_posix() for path in paths}


@pytest.mark.parametrize("ending", ["/", ""], ids=["with a slash", "without"])
def test_directory_markers_are_ignored(bucket, ending):
    markers = [f"photos/{name}{ending}" for name in ("a.zarr", "a.zarr/0", "day.png")]
    files = ["a.zarr/.zgroup", "a.zarr/0/0.0", "day.png/1.png"]
    bucket.objects = dict.fromkeys(["photos/", "photos/empty.zarr/", *markers], b"")
    bucket.objects |= {f"photos/{name}": b"content" for name in files}
    assert list_files(local_folder("s3://bucket/photos")) == {
        *files,
        "a.zarr",
        "a.zarr/0",
        "day.png",
    }


def test_a_deleted_zarr_image_leaves_nothing_in_the_mirror(bucket):
    bucket.objects = {f"photos/{name}": b"content" for name in ("a.zarr/.zgroup", "a.zarr/0/0.0")}
    local_folder("s3://bucket/photos")
    bucket.objects = {"photos/b.png": b"content"}
    assert list_files(local_folder("s3://bucket/photos")) == {"b.png"}


def test_objects_are_streamed_to_disk(bucket):
    local_folder("s3://bucket/photos")  # loads boto3's models
    content = bytes(range(256)) * 2**16
    bucket.objects = {f"photos/{index}.png": content for index in range(3)}
    tracemalloc.start()
    try:
        directory = local_folder("s3://bucket/photos")
        assert tracemalloc.get_traced_memory()[1] < len(content) / 2
    finally:
        tracemalloc.stop()
    assert bucket.is_copied_to(directory)


def test_a_failure_does_not_wait_for_the_outage_of_other_objects(bucket, monkeypatch):
    monkeypatch.setattr(outages, "OUTAGE_SECONDS", 3600)
    bucket.faults = {"photos/00.png": [SLOW_DOWN, DENIED], "photos/01.png": [SLOW_DOWN] * 2000}
    with pytest.raises(AuroraError, match="AccessDenied"):
        local_folder("s3://bucket/photos")
    assert bucket.faults["photos/01.png"]


def test_an_object_that_is_deleted_during_a_download_is_left_out(bucket):
    bucket.faults = {"photos/03.png": [error(404, "NoSuchKey")]}
    assert len(list(local_folder("s3://bucket/photos").glob("*.png"))) == 39


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        (SLOW_DOWN, "SlowDown; it is overloaded"),
        (error(403, "RequestTimeTooSkewed", "The clock is off"), "it says: The clock is off"),
        (error(501, "NotImplemented", "No such header"), "it says: No such header"),
    ],
)
def test_only_a_refusal_blames_the_credentials(bucket, monkeypatch, fault, advice):
    monkeypatch.setattr(store, "BUSY_SECONDS", 0)
    bucket.faults = {"a": [fault] * 2}
    with pytest.raises(AuroraError, match=advice):
        S3Store.at("s3://bucket", patient=False).write("a", b"")


def test_uploads_carry_only_the_checksum_that_every_server_knows(bucket):
    S3Store.at("s3://bucket").write("a", b"data")
    assert bucket.headers["Content-MD5"] == b64encode(hashlib.md5(b"data").digest()).decode()
    assert not [name for name in bucket.headers if "checksum" in name.lower()]
    assert S3Store.at("s3://bucket").read("a") == b"data"
    assert not [name for name in bucket.headers if "checksum" in name.lower()]


def test_an_untrusted_certificate_is_no_outage(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(outages, "OUTAGE_SECONDS", 1)
    with serving(bucket, untrusted_tls(tmp_path)[0]) as address:
        monkeypatch.setenv("AWS_ENDPOINT_URL", address)
        with pytest.raises(AuroraError, match="set AWS_CA_BUNDLE"):
            S3Store.at("s3://bucket").names()


def test_a_slow_look_up_of_the_instance_role_is_repeated(bucket, monkeypatch):
    delays = [1.2]
    role = {"AccessKeyId": "from-the-role", "SecretAccessKey": "secret", "Token": "token"}

    def metadata(request):
        if request.command == "PUT":
            time.sleep(delays.pop() if delays else 0)
            return 200, "session"
        if "x-aws-ec2-metadata-token" not in request.headers:
            return 401, ""
        if request.path.endswith("/"):
            return 200, "role"
        return 200, json.dumps(role | {"Expiration": "2999-01-01T00:00:00Z"})

    with serving(metadata) as address:
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", address)
        for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "EC2_METADATA_DISABLED"):
            monkeypatch.delenv(f"AWS_{name}")
        S3Store.at("s3://bucket").write("a", b"")
    assert "from-the-role" in bucket.headers["Authorization"]
