"""MLflow's real client, in awkward places and against servers that refuse it."""

import subprocess
import sys

import pytest
from loopback import serving, untrusted_tls
from mlflow import MlflowClient
from mlflow.server.security_utils import INVALID_HOST_MSG
from mlflow.store.artifact.http_artifact_repo import HttpArtifactRepository
from registries import add_champion, champion, empty_database, enter_project
from sqlalchemy import event

from aurora.adapters.mlflow import connection, versions
from aurora.adapters.mlflow.checks import inspect_tracking
from aurora.adapters.mlflow.tracking import TrackedRun
from aurora.base import outages
from aurora.base.errors import AuroraError


@pytest.fixture(autouse=True)
def _short_outages(monkeypatch):
    monkeypatch.setattr(outages, "OUTAGE_SECONDS", 1)
    monkeypatch.setattr(outages, "RETRY_SECONDS", 0.01)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")


@pytest.fixture
def project(tmp_path, monkeypatch):
    return enter_project(tmp_path / "project", monkeypatch)


@pytest.mark.parametrize("name", ["my%20photos", "what?", "take #2 & 100%; 夜 @a:b"])
def test_the_registry_stays_in_a_project_of_any_name(name, tmp_path, monkeypatch):
    folder = enter_project(tmp_path / name, monkeypatch, database=name != "my%20photos")
    assert add_champion(1) == champion()
    assert list(tmp_path.iterdir()) == [folder]
    assert list(folder.glob(".aurora/artifacts/**/*.safetensors"))
    digest = champion()
    monkeypatch.chdir(moved := folder.rename(tmp_path / f"%2F{name}"))
    assert (champion(), list(tmp_path.iterdir())) == (digest, [moved])


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"not a database" * 100,
        lambda data: data[: len(data) // 2],
        lambda data: data[:200_000] + b"\xff" * 20_000 + data[220_000:],
        lambda data: b"",
    ],
    ids=["text", "cut", "overwritten", "empty"],
)
def test_a_damaged_database_is_named_in_one_line_and_left_alone(project, damage):
    (project / ".aurora/artifacts").mkdir(parents=True)
    (project / "mlflow.db").write_bytes(damaged := damage(empty_database()))
    uses = inspect_tracking, connection.client, versions.catalogue, champion
    for use in (*uses, lambda: TrackedRun("train", "key", {}, {})):
        with pytest.raises(
            AuroraError, match=r"mlflow\.db is damaged .*`aurora recover`"
        ) as caught:
            use()
        assert "\n" not in str(caught.value)
    assert (project / "mlflow.db").read_bytes() == damaged


def test_the_check_of_the_projects_database_does_without_mlflow(project):
    script = (
        "import sys; from aurora.adapters.mlflow.checks import inspect_tracking; "
        "inspect_tracking(); sys.exit(any(name in sys.modules for name in ['mlflow', 'torch']))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_database_without_room_is_no_outage(project, caplog, capfd):
    run = TrackedRun("train", "key", {}, {})
    engine = connection.client()._tracking_client.store.engine
    event.listen(engine, "checkout", lambda raw, *_: raw.execute("PRAGMA max_page_count = 1"))
    for step in range(1000):
        run.log(step, {"loss": step})
    with pytest.raises(AuroraError, match=r"^the disk is full: MLflow at"):
        run.end()
    assert (caplog.text, capfd.readouterr().err) == ("", "")


def ask():
    return connection.reliably(lambda: connection.client().get_experiment_by_name("aurora"))


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        ((403, INVALID_HOST_MSG), "add it to the server's --allowed-hosts"),
        ((413, "<html>Request Entity Too Large</html>"), "raise the limit of the proxy"),
        ((405, "<html>Not Allowed</html>"), "says: .*405"),
        ((401, "Who are you?"), "check MLFLOW_TRACKING_USERNAME"),
    ],
)
def test_a_servers_refusal_is_explained_at_once(reply, advice, monkeypatch, tmp_path):
    requests = []
    (tmp_path / "report.html").touch()
    with serving(lambda request: requests.append(request.path) or reply) as address:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        artifacts = HttpArtifactRepository(f"{address}/api/2.0/mlflow-artifacts/artifacts")

        def upload():
            connection.reliably(lambda: artifacts.log_artifact(tmp_path / "report.html"))

        for use in (ask, inspect_tracking, upload):
            with pytest.raises(AuroraError, match=advice):
                use()
    assert len(requests) == len(set(requests))


def test_a_login_page_is_not_waited_out_and_a_restart_is(monkeypatch):
    replies = [(200, "<html>Log in</html>"), (502, "Bad Gateway"), (503, "")]
    with serving(lambda request: replies.pop()) as address:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        with pytest.raises(AuroraError, match="a page that is not MLflow's"):
            ask()


def test_faults_of_tls_are_explained_at_once(tmp_path, monkeypatch, caplog):
    tls, certificate = untrusted_tls(tmp_path)
    absent = 404, '{"error_code": "RESOURCE_DOES_NOT_EXIST"}'
    monkeypatch.setattr(outages, "_warned_at", {})
    with serving(lambda request: absent, tls) as secure, serving(lambda request: absent) as plain:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", plain.replace("http", "https"))
        with pytest.raises(AuroraError, match="does not speak TLS"):
            ask()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", secure)
        with pytest.raises(AuroraError, match="set MLFLOW_TRACKING_SERVER_CERT_PATH"):
            ask()
        monkeypatch.setenv("MLFLOW_TRACKING_SERVER_CERT_PATH", str(certificate))
        assert ask() is None
    assert "not answering" not in caplog.text


def test_versions_go_to_the_registry_that_the_environment_names(project, tmp_path, monkeypatch):
    (tmp_path / "registry.db").write_bytes(empty_database())
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", uri := f"sqlite:///{tmp_path}/registry.db")
    digest = add_champion(1)
    assert f"the registry at {uri} answers" in inspect_tracking()
    assert len(MlflowClient(uri, uri).search_model_versions()) == 1
    (project / "mlflow.db").rename(tmp_path / "runs.db")
    assert not connection.is_empty()
    monkeypatch.chdir(tmp_path)
    assert champion() == digest


def test_a_registry_that_fails_is_the_one_named(project, monkeypatch):
    with serving(lambda request: (503, "")) as address:
        monkeypatch.setenv("MLFLOW_REGISTRY_URI", address)
        with pytest.raises(AuroraError, match=f"{address} does not .* MLFLOW_REGISTRY_URI"):
            versions.catalogue()
        with pytest.raises(AuroraError, match="set MLFLOW_TRACKING_URI too"):
            inspect_tracking()


@pytest.mark.parametrize("variable", ["MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"])
@pytest.mark.parametrize("uri", ["databricks", "databricks://profile", "databricks-uc"])
def test_databricks_is_refused(project, variable, uri, monkeypatch):
    monkeypatch.setattr(connection, "MlflowClient", None)  # Nothing may be asked, come what may.
    monkeypatch.setenv(variable, uri)
    for use in (inspect_tracking, versions.catalogue):
        with pytest.raises(AuroraError, match=f"{variable} names Databricks"):
            use()
