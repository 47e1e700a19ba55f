"""The real `dvc repro`, with real Ray and MLflow."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from mlflow import MlflowClient
from PIL import Image
from projects import Project, kill_tree, stages_run, wait_for

from aurora.base.files import file_digest
from aurora.networks.weights import load_model
from aurora.scores.training_images import TrainingImages
from aurora.sources.sample import PHOTOS, sample_folder

CHECKOUT = Path(__file__).parents[1]
GUARD = Path(__file__).with_name("guard")
STAGES = ["fetch", "prepare", "tune", "train", "evaluate", "register"]


def listeners(process):
    found = set()
    for child in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.Error):
            sockets = child.net_connections()
            found |= {(child.name(), s.laddr.ip) for s in sockets if s.status == psutil.CONN_LISTEN}
    return found


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    """One whole run, in which nothing written in Python can reach past loopback."""
    folder = tmp_path_factory.mktemp("pipeline")
    log = folder / "guard.log"
    project = Project.create(folder / "first", PYTHONPATH=str(GUARD), GUARD_LOG=str(log))
    # With any of these set, MLflow and DVC would keep quiet of their own accord.
    for name in ("CI", "GITHUB_ACTIONS", "PYTEST_CURRENT_TEST", "DO_NOT_TRACK"):
        project.variables.pop(name, None)
    with (folder / "output").open("w") as output:
        process = project.start("dvc", "repro", output=output)
    listening = set()
    while process.poll() is None:
        listening |= listeners(process)
        time.sleep(0.5)
    output = (folder / "output").read_text()
    assert process.returncode == 0, output
    project.run("git", "add", ".")
    project.run("git", "commit", "-m", "First run")
    return SimpleNamespace(project=project, output=output, listening=listening, log=log)


@pytest.fixture
def project(first_run, tmp_path):
    """A copy of the finished project, free to be changed."""
    shutil.copytree(first_run.project.folder, tmp_path / "copy", symlinks=True)
    copy = Project(tmp_path / "copy")
    copy.variables = first_run.project.variables
    return copy


def tracked(project):
    """The MLflow client, and the runs by kind."""
    client, runs = MlflowClient(f"sqlite:///{project.folder}/mlflow.db"), {}
    for run in client.search_runs([client.get_experiment_by_name("aurora").experiment_id]):
        runs.setdefault(run.data.tags["aurora.kind"], []).append(run)
    return client, runs


def test_six_stages_end_with_a_champion_that_any_process_can_load(first_run, tmp_path):
    project = first_run.project
    assert stages_run(first_run.output) == STAGES
    assert "pid=" not in first_run.output, "Ray's chatter belongs in the log"
    scores = project.read("reports/metrics.json")["scores"]["sample"]["test"]
    assert scores["psnr"] > scores["input_psnr"]
    Image.open(sample_folder() / "astronaut.png").save(copy := tmp_path / "copy.jpg")
    assert copy in TrainingImages.from_model(
        load_model(project.folder / "models/model.safetensors")
    )
    builtin = project.read("reports/metrics.json")["beside"]["builtin"]["psnr"]
    assert f"builtin has {builtin:.2f}" in first_run.output
    script = (
        "import mlflow, numpy; model = mlflow.pyfunc.load_model('models:/auroranet@champion');"
        "print([model.predict(numpy.zeros(s, 'uint8')).shape for s in [(1, 1, 3), (9, 70, 3)]])"
    )
    loaded = project.run("env", "MLFLOW_DISABLE_TELEMETRY=true", "python", "-c", script)
    assert "[(1, 1, 3), (9, 70, 3)]" in loaded


def test_the_run_is_private(first_run):
    lines = first_run.log.read_text().splitlines()
    assert [line for line in lines if line.startswith("stopped")] == []
    # The dashboard is the process that would ask the metadata addresses.
    assert all(any(name in line for line in lines) for name in ("dashboard.py", "default_worker"))
    names = {name for name, _ in first_run.listening}
    assert "gcs_server" in names
    assert any("RayTrainWorker" in name for name in names)
    addresses = {(name, ip_address(ip.removeprefix("::ffff:"))) for name, ip in first_run.listening}
    assert {(name, ip) for name, ip in addresses if not ip.is_loopback} == set()


def test_the_guard_would_notice(tmp_path):
    project = Project(tmp_path, PYTHONPATH=str(GUARD), GUARD_LOG=str(tmp_path / "log"))
    # The event alone, so that not even a broken guard lets a request out.
    announce = "import sys; sys.audit('socket.getaddrinfo', 'example.invalid', 80, 0, 0, 0)"
    project.run("python", "-c", announce, succeeds=False)
    assert "stopped socket.getaddrinfo example.invalid" in (tmp_path / "log").read_text()


def test_the_search_and_the_training_are_tracked_and_linked(first_run):
    client, runs = tracked(first_run.project)
    (search,), (training,) = runs["search"], runs["train"]
    assert [run.data.tags["mlflow.parentRunId"] for run in runs["trial"]] == [
        search.info.run_id
    ] * 2
    assert training.data.tags["aurora.search_run"] == search.info.run_id
    assert {"mlflow.source.git.commit", "aurora.data_hash"} <= set(training.data.tags)
    assert training.data.tags["aurora.gradient_sync"] == "ddp"
    assert "Gradients are synchronized by DistributedDataParallel" in first_run.output
    ray_log = (first_run.project.folder / ".aurora/logs/ray.log").read_text()
    assert "Wrapping provided model in DistributedDataParallel" in ray_log, "by prepare_model"
    winner = first_run.project.read("build/search.json")["best"]
    assert float(training.data.params["optimizer.beta"]) == winner["beta"]
    assert {"sample/test/psnr", "validation_psnr"} <= set(training.data.metrics)
    artifacts = {file.path for file in client.list_artifacts(training.info.run_id)}
    assert {"report.html", "crops.png"} <= artifacts
    for output in (first_run.project.folder / ".dvc/cache").rglob("*"):
        for run in (search, training):
            assert output.is_dir() or run.info.run_id.encode() not in output.read_bytes()


def test_a_rerun_does_no_work_and_fills_an_empty_registry(project):
    project.configure({"compute": {"workers": 1}})
    assert stages_run(project.run("dvc", "repro")) == ["fetch", "register"]
    assert [(row["version"], row["aliases"]) for row in project.versions()] == [(1, ["champion"])]
    (project.folder / "mlflow.db").unlink()
    assert "champion is version 1" in project.run("dvc", "repro", "--single-item", "register")


def test_a_new_test_set_reruns_only_the_scoring(project):
    project.configure({"evaluate": {"whole_sets": ["sample"]}})
    assert stages_run(project.run("dvc", "repro")) == ["fetch", "evaluate", "register"]
    whole = project.read("reports/metrics.json")["scores"]["sample"]["all (seen in training)"]
    assert whole["seen_in_training"] == list(PHOTOS.values()).count("train") < whole["count"]


def test_a_mistake_in_the_settings_stops_everything(project):
    project.configure({"train": {"stesp": 5}})
    output = project.run("dvc", "repro", succeeds=False)
    assert "train.stesp: no such setting; did you mean 'steps'?" in output
    assert (stages_run(output), "Traceback" in output) == (["fetch"], False)


@pytest.mark.scenario
def test_ctrl_c_and_kill_9_change_nothing_in_the_result(project, first_run):
    for made in (".aurora/checkpoints", ".dvc/cache", "models"):
        shutil.rmtree(project.folder / made)
    (project.folder / "mlflow.db").unlink()
    command = "dvc", "repro", "--single-item", "train"

    def saved_step():
        names = project.folder.glob(".aurora/checkpoints/*/step-*")
        return max((int(path.name.split("-")[1]) for path in names), default=0)

    process = project.start(*command)
    wait_for(saved_step, process)
    os.killpg(process.pid, signal.SIGINT)
    assert "Traceback" not in project.finish(process, succeeds=False)
    assert tracked(project)[1]["train"][0].info.status == "KILLED"

    first_stop, process = saved_step(), project.start(*command)
    wait_for(lambda: saved_step() > first_stop, process)
    kill_tree(process)
    second_stop = saved_step()

    assert second_stop < 300
    assert f"Continuing from the checkpoint at step {second_stop}" in project.run(*command)
    assert project.outcome() == first_run.project.outcome()
    client, runs = tracked(project)
    (run,) = runs["train"]
    steps = sorted(metric.step for metric in client.get_metric_history(run.info.run_id, "loss"))
    assert (steps, run.info.status) == (list(range(1, 301)), "FINISHED")


@pytest.mark.scenario
def test_experiments_are_compared_promoted_published_and_trained_again(project, tmp_path):
    project.configure({"compute": {"workers": 1}})
    project.run("dvc", "exp", "run", "--queue", "--name", "short", "-S", "train.steps=30")
    project.run("dvc", "exp", "run", "--run-all")
    project.run(
        "dvc", "exp", "run", "--name", "seeded", "-S", "train.steps=40", "-S", "train.seed=1"
    )
    listed = [(row["experiment"], row["aliases"]) for row in project.versions()]
    assert listed == [(None, ["champion"]), ("short", []), ("seeded", [])]
    _, runs = tracked(project)
    assert [len(runs[kind]) for kind in ("search", "train")] == [1, 3]
    assert {run.data.tags.get("aurora.experiment") for run in runs["train"]} == {
        None,
        "short",
        "seeded",
    }
    assert {d.dataset.name for d in runs["train"][0].inputs.dataset_inputs} == {
        f"sample/{split}" for split in ("train", "validation", "test")
    }
    assert (
        "The champion before it, version 1" in (project.folder / "reports/report.html").read_text()
    )
    changes = json.loads(project.run("dvc", "metrics", "diff", "HEAD", "short", "--json"))
    assert changes["reports/metrics.json"]["scores.sample.test.psnr"]["diff"] != 0
    project.run("dvc", "plots", "show")
    assert "Validation score" in (project.folder / "dvc_plots/index.html").read_text()

    compared = project.run("aurora", "compare", "2", "3")
    assert f"{project.versions()[1]['test']['sample']['psnr']:.2f}" in compared
    assert "No winner: one scene" in compared
    assert "is version 2; it was 1" in project.run("aurora", "promote", "2", "--reason", "quicker")
    shown = json.loads(project.run("aurora", "show", "--json"))
    assert (shown["uncommitted"], shown["not_recorded"]) == (["params.yaml"], [])
    assert [(move["previous"], move["reason"]) for move in shown["history"]] == [(1, "quicker")]
    assert shown["cost"]["training"]["seconds"] > 0 < shown["cost"]["search"]["core_seconds"]
    [cat] = (image for image in shown["images"] if image["split"] == "test")
    assert cat["sha256"] == {"clean": file_digest(sample_folder() / "chelsea.png")}

    elsewhere = f"sqlite:///{tmp_path}/team.db"
    for outcome in ("Published as", "Already there as"):
        output = project.run(
            "aurora", "publish", "champion", "--to", elsewhere, "--alias", "champion"
        )
        assert f"{outcome} models:/auroranet/1" in output
    shutil.rmtree(project.folder)
    colleague = Project.create(tmp_path / "colleague", MLFLOW_TRACKING_URI=elsewhere)
    theirs = json.loads(colleague.run("aurora", "show", "--json"))
    assert {key for key in shown if shown[key] != theirs[key]} == {
        "version",
        "history",
        "published_from",
    }
    (colleague.folder / "params.yaml").write_text(colleague.run("aurora", "show", "--params"))
    colleague.run("dvc", "repro", "train")
    assert colleague.weights() == shown["weights"]


def test_a_fresh_clone_says_how_to_get_its_champion(first_run, tmp_path):
    Project(tmp_path).run("git", "clone", "--quiet", str(first_run.project.folder), ".")
    photo = str(sample_folder() / "text.png")
    refusal = Project(tmp_path).run("aurora", "denoise", photo, "-o", "out", succeeds=False)
    assert "dvc pull && dvc repro" in refusal


@pytest.mark.scenario
def test_the_search_goes_on_after_a_trial_diverges(project):
    search = {"trials": 4, "lr": [1e-200, 1e30], "steps": 10, "first_check": 5}
    project.configure({"optimizer": {"name": "sgd", "lr": 1e30}, "tune": search})
    project.run("dvc", "repro", "--single-item", "tune")
    outcome = project.read("build/search.json")
    assert (len(outcome["trials"]), outcome["trials"][0]["status"]) == (4, "diverged")
    assert outcome["best"]["lr"] < 1e30
    outcomes = [run.data.tags["aurora.outcome"] for run in tracked(project)[1]["trial"]]
    assert "diverged" in outcomes


def test_the_wheel_carries_the_pipeline(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=CHECKOUT, check=True)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path / "site", "zip")
    project = Project.create(tmp_path / "project", PYTHONPATH=str(tmp_path / "site"))
    template = project.run(
        "python", "-c", "from aurora.workflow.scaffold import TEMPLATE; print(TEMPLATE)"
    )
    assert template.strip() == str(tmp_path / "site/aurora/template")
    assert stages_run(project.run("dvc", "repro", "prepare")) == ["fetch", "prepare"]
    assert "dvc repro" in (project.folder / "README.md").read_text()
    with (tmp_path / "site/aurora/data/sharding.py").open("a") as library:
        print("SHARD_BYTES = 2**20", file=library)
    assert stages_run(project.run("dvc", "repro", "prepare")) == ["fetch", "prepare"]


@pytest.mark.scenario
def test_a_leaderboard_ranks_networks_and_leaves_the_project_as_it_was(project):
    (project.folder / "shake.txt").write_text("1 1 1 1 0 0 0")
    noise = {"kind": "motion", "kernel": "shake.txt"}
    mix = {"shaken": {"source": "sample", "noise": noise}}
    project.configure({"mix": mix, "tune": {"enabled": False}, "train": {"steps": 40}})
    before = project.weights(), (project.folder / "params.yaml").read_bytes()
    refusal = project.run("aurora", "leaderboard", "auroranet", "dcnn", succeeds=False)
    assert "did you mean 'dncnn'" in refusal
    assert stages_run(refusal) == []

    output = project.run("aurora", "leaderboard", "jain-seung", "diva:width=4")
    table = (project.folder / "leaderboard/table.md").read_text()
    assert table in output
    assert (project.weights(), (project.folder / "params.yaml").read_bytes()) == before
    client, runs = tracked(project)
    [board] = runs["leaderboard"]
    assert {file.path for file in client.list_artifacts(board.info.run_id)} == {
        "plot.png",
        "table.md",
    }
    ranked = sorted(runs["entrant"], key=lambda run: -run.data.metrics["validation_psnr"])
    assert {run.data.metrics["parameters"] for run in ranked} == {18_099, 1_860}
    for run, row in zip(ranked, table.splitlines()[2:4], strict=True):
        assert f"{run.data.metrics['sample/test/ssim']:.4f}" in row
        assert run.data.params["model"] in row

    winner = board.data.params["winner"]
    assert "-deblur-motion-" in winner
    photo = str(sample_folder() / "text.png")
    refusal = project.run(
        "aurora", "restore", photo, "-o", "out", "-m", winner, "--ensemble", succeeds=False
    )
    assert "leave out the ensemble" in refusal

    seen = (project.folder / "build/fetch/noise-files.json").read_text()
    (project.folder / "shake.txt").write_text("1 1 1")
    project.run("dvc", "repro", "fetch")
    assert (project.folder / "build/fetch/noise-files.json").read_text() != seen
