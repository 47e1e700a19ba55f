"""The local cluster's services: closed to strangers, apart from the project, and restartable."""

import json
import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import boto3
import grpc
import psutil
import psycopg2
import pytest
import requests
from botocore.exceptions import ClientError
from mlflow_users import mlflow_request

from aurora.base.errors import AuroraError
from infra.local import LocalCluster
from infra.local.layout import Layout

pytestmark = pytest.mark.cluster

SERVICES = ["ray-head", "ray-node-1", "ray-node-2", "s3", "mlflow", "postgres"]
CHECKOUT = Path(__file__).parents[2]
SURVEY_NODES = """
import importlib.util, json, os, sys
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as On

@ray.remote
def survey(paths):
    aurora = importlib.util.find_spec("aurora")
    has_code = bool(aurora and aurora.origin)  # an editable install leaves a folder of templates
    return {"paths": [p for p in paths if os.path.exists(p)], "aurora": has_code}

ray.init()
nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
tasks = [survey.options(scheduling_strategy=On(node["NodeID"], soft=False)) for node in nodes]
print(json.dumps(ray.get([task.remote(sys.argv[1:]) for task in tasks])))
"""


def python(cluster, code, *arguments, **variables):
    return subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        env=os.environ | cluster.environment() | variables,
        cwd=cluster.directory,
        capture_output=True,
        text=True,
        timeout=180,
    )


def s3_client(cluster, secret=None):
    variables = cluster.environment()
    return boto3.client(
        "s3",
        endpoint_url=variables["AWS_ENDPOINT_URL"],
        region_name=variables["AWS_DEFAULT_REGION"],
        aws_access_key_id=variables["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=secret or variables["AWS_SECRET_ACCESS_KEY"],
    )


def processes(cluster, name):
    found = []
    for pid in cluster.pids(name):
        with suppress(psutil.NoSuchProcess):
            found.append(psutil.Process(pid))
    return found


@pytest.mark.parametrize("name", SERVICES)
def test_listens_on_loopback_only(cluster, name):
    pids = cluster.pids(name)
    addresses = {
        connection.laddr.ip
        for connection in psutil.net_connections("tcp")
        if connection.pid in pids and connection.status == psutil.CONN_LISTEN
    }
    assert addresses
    assert addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


def test_secrets_are_in_no_command_line_or_log(cluster):
    texts = [log.read_text() for log in cluster.directory.glob("run/*.log")]
    assert len(texts) >= len(SERVICES)
    for name in SERVICES:
        for process in processes(cluster, name):
            with suppress(psutil.NoSuchProcess):
                texts.append(" ".join(process.cmdline()))
    secrets = Layout.load(cluster.directory).secrets
    del secrets["AWS_ACCESS_KEY_ID"]  # an account's name
    assert [name for name, value in secrets.items() if value in "".join(texts)] == []
    assert cluster.environment_file.stat().st_mode & 0o077 == 0


def test_s3_refuses_strangers(cluster):
    s3_client(cluster).put_object(Bucket="aurora", Key="private", Body=b"private")
    with pytest.raises(ClientError, match="SignatureDoesNotMatch"):
        s3_client(cluster, secret="wrong").get_object(Bucket="aurora", Key="private")
    ports = Layout.load(cluster.directory).ports
    for port, path in [("s3.port", "aurora/private"), ("filer.port", "buckets/aurora/private")]:
        for method in ("GET", "PUT", "DELETE"):
            reply = requests.request(method, f"http://127.0.0.1:{ports[port]}/{path}", timeout=10)
            assert reply.status_code in (401, 403)


def test_s3_internals_want_a_certificate(cluster):
    ports = Layout.load(cluster.directory).ports
    for name in [name for name in ports if name.endswith(".grpc")]:
        socket.create_connection(("127.0.0.1", ports[name])).close()
        with grpc.insecure_channel(f"127.0.0.1:{ports[name]}") as channel:
            with pytest.raises(grpc.RpcError) as refusal:
                channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=10)
            assert refusal.value.code() == grpc.StatusCode.UNAVAILABLE


def test_mlflow_refuses_strangers(cluster):
    path = "mlflow/experiments/get?experiment_id=0"
    assert mlflow_request(cluster, "GET", path).status_code == 200
    for account in (None, ("admin", "wrong")):
        assert mlflow_request(cluster, "GET", path, auth=account).status_code == 401


def test_postgres_refuses_strangers(cluster):
    port = Layout.load(cluster.directory).ports["postgres"]
    with pytest.raises(psycopg2.OperationalError, match="password authentication failed"):
        psycopg2.connect(host="127.0.0.1", port=port, user="mlflow", password="wrong")


def test_ray_refuses_strangers(cluster):
    variables = cluster.environment()
    with grpc.insecure_channel(variables["RAY_ADDRESS"]) as channel:
        call = channel.unary_unary("/ray.rpc.NodeInfoGcsService/GetClusterId")
        assert call(b"", metadata=[("authorization", f"Bearer {variables['RAY_AUTH_TOKEN']}")])
        for metadata in ([], [("authorization", "Bearer wrong")]):
            with pytest.raises(grpc.RpcError) as refusal:
                call(b"", metadata=metadata, timeout=10)
            assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED


def test_nodes_see_neither_projects_nor_checkout(cluster, projects, tmp_path):
    marker = projects / "marker"
    marker.touch()
    result = python(cluster, SURVEY_NODES, marker, CHECKOUT / "aurora", tmp_path)
    assert result.returncode == 0, result.stderr
    surveys = json.loads(result.stdout.splitlines()[-1])
    assert surveys == [{"paths": [str(tmp_path)], "aurora": False}] * 2


@pytest.mark.parametrize("name", ["ray-node-2", "s3", "postgres", "mlflow"])
def test_a_killed_service_leaves_nothing_running_and_loses_nothing(cluster, name):
    content = os.urandom(5 * 2**20)
    artifact = f"mlflow-artifacts/artifacts/0/{name}"
    experiment = {"name": f"before killing {name}"}
    assert mlflow_request(cluster, "POST", "mlflow/experiments/create", json=experiment).ok
    assert mlflow_request(cluster, "PUT", artifact, data=content).ok
    before, variables = processes(cluster, name), cluster.environment()

    cluster.stop(name)
    assert before
    assert [process for process in before if process.is_running()] == []
    cluster.start(name)

    assert cluster.pids(name)
    assert cluster.environment() == variables
    stored = s3_client(cluster).get_object(Bucket="aurora", Key=f"mlflow/0/{name}")
    assert stored["Body"].read() == content
    query = {"experiment_name": experiment["name"]}
    assert mlflow_request(cluster, "GET", "mlflow/experiments/get-by-name", params=query).ok


def test_a_reused_process_id_is_left_alone(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "s3.json").write_text(json.dumps({"pid": os.getpid(), "tag": "earlier"}))
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        assert LocalCluster(tmp_path).pids("s3") == []
        LocalCluster(tmp_path).down()
        assert bystander.poll() is None


def test_an_unknown_service_is_named(tmp_path):
    with pytest.raises(AuroraError, match="did you mean 'mlflow'"):
        LocalCluster(tmp_path).stop("mlfow")
