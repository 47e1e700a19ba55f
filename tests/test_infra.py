"""Each deployment file passes its validator, and a damaged copy of it does not."""

import gzip
import json
import os
import re
import shlex
import signal
import subprocess
import sys
from functools import cache
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import botocore.session
import jsonschema
import kubernetes_validate
import pytest
import yaml
from botocore.exceptions import ParamValidationError
from botocore.validate import validate_parameters
from projects import wait_for

from aurora.base.privacy import NO_TELEMETRY
from aurora.training.machines import Node, declared_nodes
from infra.credentials import SECRETS, credentials
from infra.local import tools

INFRA = Path(__file__).parents[1] / "infra"
PROGRAMS = Path(sys.executable).parent
KUBERNETES = "1.33"
SCHEMAS = Path(__file__).parents[2] / "shared" / "schemas"


def text(name, old="", new=""):
    """A file of infra/, with `old` changed to `new`."""
    content = (INFRA / name).read_text()
    assert old in content
    return content.replace(old, new)


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def test_secrets_are_private_distinct_and_kept(tmp_path):
    first = credentials(tmp_path / "first")
    assert credentials(tmp_path / "first") == first
    assert len({*first.values(), *credentials(tmp_path / "second").values()}) == 2 * len(SECRETS)
    assert (tmp_path / "first").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("script", ["s3.sh", "mlflow.sh"])
def test_services_do_not_start_without_an_account(script, tmp_path):
    result = run("/bin/sh", INFRA / "services" / script, tmp_path, env={"PATH": str(tmp_path)})
    assert result.returncode
    assert "not set" in result.stderr


def test_install_names_a_missing_installer(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(tools, "PREFIX", tmp_path)
    with pytest.raises(tools.AuroraError, match="micromamba is needed to install seaweedfs"):
        tools.install()


# The image


def hadolint(dockerfile):
    return run(PROGRAMS / "hadolint", "--no-color", "-", input=dockerfile).stdout


def test_dockerfile():
    dockerfile = text("Dockerfile")
    assert hadolint(dockerfile) == ""
    for name, value in NO_TELEMETRY.items():
        assert f"{name}={value} " in dockerfile


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [("USER 1000", "USER root", "DL3002"), ("WORKDIR", "WORKDIRE", "missing whitespace")],
)
def test_damaged_dockerfile(old, new, complaint):
    assert complaint in hadolint(text("Dockerfile", old, new))


# Compose


def compose(folder, definition):
    (folder / "compose.yaml").write_text(definition)
    command = [tools.find("docker-compose"), "config", "--format=json"]
    return run(*command, cwd=folder, env={"HOME": str(folder)})


@pytest.mark.cluster
def test_compose_stack(tmp_path):
    secrets = credentials(tmp_path / ".env")
    result = compose(tmp_path, text("compose/compose.yaml"))
    assert result.returncode == 0, result.stderr
    services = json.loads(result.stdout)["services"]
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    for name in ("ray-head", "ray-worker"):
        assert services[name]["environment"]["RAY_AUTH_MODE"] == "token"
        assert services[name]["environment"]["RAY_AUTH_TOKEN"] == secrets["RAY_AUTH_TOKEN"]
    worker = services["ray-worker"]
    assert "--num-cpus=1" in worker["command"]
    declared = declared_nodes(services["ray-head"]["environment"]["AURORA_NODES"])
    assert declared == [Node(1, 0, worker["deploy"]["replicas"])]
    assert secrets["MLFLOW_TRACKING_PASSWORD"] not in json.dumps(services["ray-worker"])


@pytest.mark.cluster
def test_damaged_compose_stack(tmp_path):
    assert "required variable" in compose(tmp_path, text("compose/compose.yaml")).stderr
    credentials(tmp_path / ".env")
    assert "shm_sise" in compose(tmp_path, text("compose/compose.yaml", "_size", "_sise")).stderr


# Kubernetes


def manifests(name, old="", new=""):
    return list(yaml.safe_load_all(text(f"kubernetes/{name}", old, new)))


def closed(schema):
    """`schema`, refusing unknown fields as `kubectl --validate=strict` does."""
    if isinstance(schema, dict):
        schema = {key: closed(part) for key, part in schema.items()}
        if schema.get("type") == "object" and "properties" in schema:
            schema.setdefault("additionalProperties", False)
    return schema


@cache
def kuberay_schema(kind):
    paths = sorted(SCHEMAS.glob(f"kuberay-*-{kind.lower()}s.yaml.gz"))
    if not paths:
        pytest.skip("needs KubeRay's CRDs in ../shared/schemas")
    definition = yaml.load(gzip.decompress(paths[-1].read_bytes()), yaml.CSafeLoader)
    [v1] = [entry for entry in definition["spec"]["versions"] if entry["name"] == "v1"]
    return closed(v1["schema"]["openAPIV3Schema"])


def validate_manifests(resources):
    for resource in resources:
        if resource["apiVersion"] == "ray.io/v1":
            jsonschema.Draft4Validator(kuberay_schema(resource["kind"])).validate(resource)
        else:
            kubernetes_validate.validate(resource, KUBERNETES, strict=True)


@pytest.mark.parametrize("name", ["cluster.yaml", "job.yaml"])
def test_kubernetes_manifests(name):
    validate_manifests(manifests(name))


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("cluster.yaml", "idleTimeoutSeconds", "idleSeconds"),
        ("cluster.yaml", "runAsNonRoot", "runAsNoRoot"),
        ("cluster.yaml", "policyTypes", "policyType"),
        ("cluster.yaml", "v2", "v3"),
        ("job.yaml", "entrypoint", "entryPoint"),
    ],
)
def test_damaged_kubernetes_manifests(name, old, new):
    with pytest.raises(jsonschema.ValidationError, match=new):
        validate_manifests(manifests(name, old, new))


def test_the_manifests_agree_with_each_other_and_with_the_image():
    (cluster, _), (job,) = manifests("cluster.yaml"), manifests("job.yaml")
    spec = cluster["spec"]
    assert spec["authOptions"] == {"mode": "token"}
    assert spec["rayVersion"] == version("ray")
    assert job["spec"]["clusterSelector"] == {"ray.io/cluster": cluster["metadata"]["name"]}
    assert f"/usr/local/bin/{job['spec']['entrypoint']}\n" in text("Dockerfile")

    def container(group):
        return group["template"]["spec"]["containers"][0]

    supply = []
    for group in spec["workerGroupSpecs"]:
        limits = container(group)["resources"]["limits"]
        supply.append(Node(int(limits["cpu"]), int(limits["nvidia.com/gpu"]), group["maxReplicas"]))
    variables = {entry["name"]: entry["value"] for entry in container(spec["headGroupSpec"])["env"]}
    assert declared_nodes(variables["AURORA_NODES"]) == supply


# The job's script


def one_stage_project(folder, command):
    """Make a project with a DVC remote, and return the variables for its job."""
    variables = os.environ | NO_TELEMETRY | {"TMPDIR": str(folder)}
    variables["PATH"] = f"{PROGRAMS}{os.pathsep}{variables['PATH']}"
    variables["AURORA_PROJECT_URL"] = str(project := folder / "project")
    project.mkdir()
    stage = {"cmd": command, "deps": ["in"], "outs": ["model"]}
    (project / "dvc.yaml").write_text(yaml.safe_dump({"stages": {"train": stage}}))
    script = f"""
        touch in; git init; dvc init; dvc config core.check_update false
        dvc remote add --default store {folder}/remote
        git add .; git -c user.name=test -c user.email=test@localhost commit -m project
    """
    run("sh", "-ec", script, cwd=project, env=variables, check=True)
    return variables


@pytest.mark.cluster
def test_the_jobs_outputs_reach_another_clone(tmp_path):
    variables = one_stage_project(tmp_path, f"echo ran | tee model >>{tmp_path}/runs")
    script = f"sh {INFRA}/run-pipeline.sh; dvc repro --pull"
    result = run("sh", "-ec", script, cwd=tmp_path / "project", env=variables)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "project/model").read_text() == (tmp_path / "runs").read_text() == "ran\n"


SLOW_TO_SAVE = """
import pathlib, sys, threading, time
from aurora.base.termination import on_sigterm

folder, notice = pathlib.Path(sys.argv[1]), threading.Event()
if (folder / "fail").exists():
    sys.exit(1)
with on_sigterm(notice.set):
    (folder / "started").touch()
    if notice.wait(30):
        time.sleep(1)
        (folder / "saved").touch()
"""


@pytest.mark.cluster
def test_the_job_passes_sigterm_on_and_waits_for_its_stage(tmp_path):
    (tmp_path / "stage.py").write_text(SLOW_TO_SAVE)
    # The second command keeps a shell between dvc and the stage.
    variables = one_stage_project(tmp_path, f"python {tmp_path}/stage.py {tmp_path} && true")
    command = ["sh", INFRA / "run-pipeline.sh"]
    for send in (os.kill, os.killpg):
        job = subprocess.Popen(command, env=variables, start_new_session=True)
        wait_for((tmp_path / "started").exists, job)
        send(job.pid, signal.SIGTERM)
        assert job.wait(20) == 143
        for mark in ("started", "saved"):
            (tmp_path / mark).unlink()
    (tmp_path / "fail").touch()
    assert run(*command, env=variables).returncode


# AWS


def validate_launcher(definition):
    """Check the file as `ray up` does, and its machines as the EC2 client does."""
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(yaml.safe_load(definition))
    validate_config(config)
    launch = botocore.session.get_session().get_service_model("ec2").operation_model("RunInstances")
    for node_type in config["available_node_types"].values():
        request = {**node_type["node_config"], "MinCount": 1, "MaxCount": 1}
        request["SubnetId"] = request.pop("SubnetIds")[0]
        validate_parameters(request, launch.input_shape)
    return config


def test_launcher():
    config = validate_launcher(text("aws/cluster.yaml"))
    access = yaml.safe_load(text("aws/access.yaml"))
    head, gpu = (config["available_node_types"][name]["node_config"] for name in ("head", "gpu"))
    assert config["auth_mode"] == "token"
    assert "--disable-usage-stats" in config["head_start_ray_commands"][-1]
    assert config["head_setup_commands"] == config["worker_setup_commands"] == []
    workers = config["available_node_types"]["gpu"]
    options = dict(part.partition("=")[::2] for part in config["docker"]["head_run_options"])
    most = min(workers["max_workers"], config["max_workers"])
    supply = Node(workers["resources"]["CPU"], workers["resources"]["GPU"], most)
    assert declared_nodes(options["--env AURORA_NODES"]) == [supply]
    assert gpu["InstanceMarketOptions"] == {"MarketType": "spot"}
    assert gpu["InstanceType"] == access["Parameters"]["WorkerInstanceTypes"]["Default"]
    for machine, profile in [(head, "HeadProfile"), (gpu, "WorkerProfile")]:
        name = access["Resources"][profile]["Properties"]["InstanceProfileName"]
        assert machine["IamInstanceProfile"] == {"Name": name}
        assert machine["SecurityGroupIds"]


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ("idle_timeout_minutes", "idle_minutes", jsonschema.ValidationError),
        ("HttpTokens", "HttpToken", ParamValidationError),
    ],
)
def test_damaged_launcher(old, new, error):
    with pytest.raises(error, match=new):
        validate_launcher(text("aws/cluster.yaml", old, new))


def get_container_mounts(config, dockerfile, as_head):
    """Return the mount points that Ray's command runner passes to `docker run`.

    Its SSH commands are not executed. They get the replies of a host with `dockerfile`'s image.
    """
    from ray.autoscaler._private.auth_token import AUTH_TOKEN_REMOTE_PATH
    from ray.autoscaler._private.command_runner import DockerCommandRunner

    instructions = re.findall(r"^ENV (.*)", dockerfile.replace("\\\n", ""), re.MULTILINE)
    replies = {
        "command -v docker": "/usr/bin/docker",
        ".State.Running": "false",
        ".Config.Env": json.dumps(shlex.split(" ".join(instructions))),
        ".Runtimes": "runc",
        "/proc/meminfo": "MemAvailable: 16000000 kB",
    }
    commands = []
    host = SimpleNamespace(
        check_call=lambda command, **_: commands.append(command[-1]),
        check_output=lambda command: next(
            reply.encode() for query, reply in replies.items() if query in command[-1]
        ),
    )
    DockerCommandRunner(
        config["docker"],
        log_prefix="",
        node_id="node",
        provider=SimpleNamespace(internal_ip=lambda _: "node.invalid"),
        auth_config=config["auth"],
        cluster_name=config["cluster_name"],
        process_runner=host,
        use_internal_ip=True,
    ).run_init(as_head=as_head, file_mounts={AUTH_TOKEN_REMOTE_PATH: "token"}, sync_run_yet=True)
    (command,) = [command for command in commands if "docker run" in command]
    return re.findall(r" -v \S+:(\S+)", command)


@pytest.mark.parametrize("as_head", [True, False])
def test_ray_up_mounts_the_token_in_the_home_of_the_image_user(as_head):
    config, dockerfile = validate_launcher(text("aws/cluster.yaml")), text("Dockerfile")
    user = re.search(r"useradd --create-home --uid (\d+) .* (\w+)\nUSER \1\n", dockerfile)[2]
    assert get_container_mounts(config, dockerfile, as_head) == [f"/home/{user}/.ray/auth_token"]
    without_home = text("Dockerfile", "ENV HOME=", "ENV UNUSED=")
    assert get_container_mounts(config, without_home, as_head) == ["/root/.ray/auth_token"]


def test_roles_have_no_blanket_rights():
    resources = yaml.safe_load(text("aws/access.yaml"))["Resources"]
    policies = [resources["NodePolicy"]["Properties"]]
    policies += resources["HeadRole"]["Properties"]["Policies"]
    for policy in policies:
        for statement in policy["PolicyDocument"]["Statement"]:
            for action in statement["Action"]:
                assert "*" not in action
                if statement["Resource"] == "*":  # only where AWS offers nothing narrower
                    assert action.startswith(("ec2:Describe", "ecr:GetAuthorizationToken"))


def test_access_template():
    from cfnlint.api import lint

    assert lint(text("aws/access.yaml")) == []
    [complaint] = lint(text("aws/access.yaml", "ec2:TerminateInstances", "ec2:TerminateInstance"))
    assert "terminateinstance" in complaint.message.lower()
