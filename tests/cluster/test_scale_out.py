"""The pipeline on two Ray nodes with S3 and an MLflow server, undisturbed and not."""

import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import boto3
import psutil
import pytest
from disturbances import NO_SEARCH, ONE_TRIAL, STEPS, follow
from mlflow import MlflowClient
from mlflow_users import create_user
from projects import Project, kill_tree, stages_run, wait_for

from aurora.adapters.s3 import S3Store
from aurora.sources.sample import sample_folder

pytestmark = pytest.mark.cluster

OUTAGE_SECONDS = 20
SECRETS = ["AWS_SECRET_ACCESS_KEY", "MLFLOW_TRACKING_PASSWORD", "RAY_AUTH_TOKEN"]


@pytest.fixture
def name(request):
    return request.node.originalname.removeprefix("test_")[:40]


@pytest.fixture
def services(cluster, name, monkeypatch):
    """The cluster's environment, with this test's own prefix, experiment and MLflow user."""
    variables = cluster.environment() | create_user(cluster, name, "EDIT", "EDIT")
    variables["AURORA_STORAGE"] += f"/{name}"
    for variable, value in variables.items():
        if variable.startswith(("AWS_", "MLFLOW_")):
            monkeypatch.setenv(variable, value)
    return variables


@pytest.fixture
def storage(services):
    return S3Store.at(services["AURORA_STORAGE"])


@pytest.fixture
def make(projects, services, name):
    def make(*overlays, folder=name):
        own_name = {"register": {"name": name}}
        return Project.create(projects / folder, own_name, *overlays, **services)

    return make


def keys(storage, folder):
    listing = boto3.client("s3").list_objects_v2(
        Bucket=storage.bucket, Prefix=storage.prefix + folder
    )
    return {item["Key"].rsplit("/")[-1]: item for item in listing.get("Contents", [])}


def saved_step(storage):
    names = [key for key in keys(storage, "checkpoints") if key.startswith("step-")]
    return max((int(key.split("-")[1]) for key in names), default=0)


def wait_for_a_checkpoint(storage, process):
    """Return once the present workers have saved, with training still to do."""
    before = saved_step(storage)
    wait_for(lambda: saved_step(storage) > before, process, seconds=600)
    assert saved_step(storage) < STEPS


def processes(cluster, service, mark):
    found = []
    for pid in cluster.pids(service):
        with suppress(psutil.Error):
            if mark in " ".join(psutil.Process(pid).cmdline()):
                found.append(psutil.Process(pid))
    return found


def runs_of(name, kind):
    experiment = MlflowClient().get_experiment_by_name(name).experiment_id
    return MlflowClient().search_runs([experiment], f"tags.`aurora.kind` = '{kind}'")


def assert_one_whole_run_and_one_version(name):
    (run,) = runs_of(name, "train")
    losses = MlflowClient().get_metric_history(run.info.run_id, "loss")
    assert sorted(metric.step for metric in losses) == list(range(1, STEPS + 1))
    assert run.info.status == "FINISHED"
    assert len(MlflowClient().search_model_versions(f"name = '{name}'")) == 1


def test_it_grows_from_nothing_and_survives_losing_a_node_and_the_head(
    cluster, make, storage, undisturbed, name
):
    def nodes():
        autoscaler = processes(cluster, "ray-autoscaler", "autoscaler/v2/monitor.py")[0]
        raylets = processes(cluster, "ray-autoscaler", "raylet/raylet")
        return [child for child in autoscaler.children() if child in raylets]

    for service in ("ray-node-1", "ray-node-2", "ray-head"):
        cluster.stop(service)
    cluster.start("ray-autoscaler")
    project = make(ONE_TRIAL, {"compute": {"device": "auto", "workers": "auto"}})
    assert nodes() == []
    process = project.start("dvc", "repro")
    wait_for_a_checkpoint(storage, process)

    lost, kept = nodes()
    for member in [lost, *lost.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    wait_for(lambda: set(nodes()) - {lost, kept}, process)
    wait_for_a_checkpoint(storage, process)

    uploaded = keys(storage, "shards")
    kill_tree(process)  # the driver runs on the head
    cluster.stop("ray-autoscaler")
    cluster.start("ray-autoscaler")
    assert nodes() == []
    assert "Continuing from the checkpoint" in project.run("dvc", "repro")

    assert project.outcome() == undisturbed.outcome()
    assert_one_whole_run_and_one_version(name)
    assert keys(storage, "shards") == uploaded != {}
    assert sum(key.startswith("step-") for key in keys(storage, "checkpoints")) == 2


def test_outages_of_s3_and_mlflow_lose_nothing(cluster, make, storage, undisturbed, name, services):
    project = make(NO_SEARCH)
    process = project.start("dvc", "repro")
    wait_for_a_checkpoint(storage, process)
    cluster.stop("mlflow")
    wait_for_a_checkpoint(storage, process)
    cluster.stop("s3")
    time.sleep(OUTAGE_SECONDS)
    cluster.up()
    output = project.finish(process)

    assert "MLflow is not answering" in output
    assert re.search("s3://.* is not answering", output)
    assert project.outcome() == undisturbed.outcome()
    assert_one_whole_run_and_one_version(name)
    written = [path.read_bytes() for path in project.folder.rglob("*") if path.is_file()]
    written += [output.encode(), repr(runs_of(name, "train")).encode()]
    assert [s for s in SECRETS if any(services[s].encode() in data for data in written)] == []


def test_a_node_under_notice_hands_over_to_fewer_workers(cluster, make, undisturbed, name):
    project = make(NO_SEARCH, {"compute": {"workers": [1, 3], "checkpoint_seconds": 3600}})
    process, printed = follow(project, "dvc", "repro")
    wait_for(lambda: "Training on 2 CPU" in printed(), process)
    (node,) = processes(cluster, "ray-node-2", "start --block")
    node.send_signal(signal.SIGTERM)
    wait_for(lambda: not cluster.pids("ray-node-2"), process, seconds=20)
    assert process.wait(600) == 0, printed()

    (step,) = re.findall(r"Saved step (\d+)", printed())
    assert "Training on 1 CPU" in printed()
    assert f"Continuing from the checkpoint at step {step}\n" in printed()
    psnr, expected = (
        p.read("build/history.json")["validations"][-1] for p in (project, undisturbed)
    )
    assert psnr["psnr"] == pytest.approx(expected["psnr"], abs=0.15)
    assert_one_whole_run_and_one_version(name)
    (run,) = runs_of(name, "train")
    assert run.data.tags["aurora.hardware"].startswith("1 to 2 worker(s)")
    assert (run.data.tags["aurora.workers"], run.data.metrics["workers"]) == ("2", 1)
    assert 1 < run.data.metrics["core_seconds"] / run.data.metrics["seconds"] < 2


def test_an_interrupted_search_repeats_no_finished_trial(make, storage, name):
    project = make({"tune": {"trials": 6, "steps": 100, "first_check": 50}})
    process = project.start("dvc", "repro", "tune")
    wait_for(lambda: len(keys(storage, "searches")) > 2, process)
    kill_tree(process)
    finished = {key: item for key, item in keys(storage, "searches").items() if "trial" in key}
    project.run("dvc", "repro", "tune")

    assert 2 <= len(finished) < 6 == len(project.read("build/search.json")["trials"])
    assert all(keys(storage, "searches")[key] == item for key, item in finished.items())
    assert [run.info.status for run in runs_of(name, "search")] == ["FINISHED"]
    assert sorted(run.data.params["number"] for run in runs_of(name, "trial")) == list("012345")


def test_s3_as_image_source_and_dvc_remote(make, storage, services, projects, name):
    for photo in ("astronaut.png", "coffee.png"):
        (storage / "photos" / photo[0]).write(photo.upper(), (sample_folder() / photo).read_bytes())
    own = {"clean": f"{storage}/photos/a", "validation": {"clean": f"{storage}/photos/c"}}
    project = make(
        NO_SEARCH,
        {
            "fetch": {"datasets": [], "folders": {"own": own}, "test_share": 0},
            "mix": {"own": {"source": "own", "noise": {"kind": "gaussian"}}},
            "train": {"steps": 20},
        },
    )
    project.run("dvc", "repro", "prepare")
    shard = max((project.folder / "build/shards").iterdir(), key=lambda path: path.stat().st_size)
    (storage / "shards").write(shard.name, b"damaged in the bucket")
    assert f"{shard.name} is corrupted" in project.run("dvc", "repro", succeeds=False)
    assert saved_step(storage) == 0
    (storage / "shards").delete(shard.name)
    project.run("dvc", "repro", "--downstream", "train")

    project.run("dvc", "remote", "add", "--default", "bucket", f"{storage}/dvc")
    project.run("dvc", "push")
    project.run("git", "add", ".")
    project.run("git", "commit", "-m", "Trained")
    project.run("git", "clone", ".", projects / "clone")
    # Another registry, and no cluster: addresses invalidate no stage.
    clone = Project(projects / "clone")
    del clone.variables["MLFLOW_TRACKING_URI"]
    clone.run("dvc", "pull")
    assert clone.weights() == project.weights()
    assert stages_run(clone.run("dvc", "repro")) == ["fetch", "register"]


def test_listings_beyond_a_thousand_keys_are_whole(storage):
    names = [f"{number:04}" for number in range(1010)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: storage.write(name, b"."), names))
    assert storage.names() == names


def test_the_doctor_names_each_fault_and_its_fix(make, services):
    project = make()
    assert project.run("aurora", "doctor").count("ok ") == 3

    project.configure({"compute": {"workers": 3}})
    project.variables |= {
        "AWS_SECRET_ACCESS_KEY": "mistaken",
        "MLFLOW_TRACKING_PASSWORD": "mistaken",
    }
    ray, bucket, mlflow = project.run("aurora", "doctor", succeeds=False).splitlines()
    assert "never be more than 2" in ray
    assert "check the AWS credentials" in bucket
    assert "check MLFLOW_TRACKING_USERNAME" in mlflow

    project.configure()
    project.variables |= services | {"AURORA_STORAGE": ""}
    assert "set AURORA_STORAGE" in project.run("aurora", "doctor", succeeds=False)
    project.variables |= services | {"RAY_AUTH_TOKEN": "0" * 64}
    assert "RAY_AUTH_TOKEN" in project.run("aurora", "doctor", succeeds=False)


def test_dead_services_stop_the_pipeline_before_any_work(cluster, make):
    project = make()
    for service in ("ray-node-1", "ray-node-2", "ray-head", "mlflow", "s3"):
        cluster.stop(service)
    output = project.run("dvc", "repro", succeeds=False)
    assert stages_run(output) == ["fetch"]
    assert all(v in output for v in ("RAY_ADDRESS", "AWS_ENDPOINT_URL", "MLFLOW_TRACKING_URI"))
