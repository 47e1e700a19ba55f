from pathlib import Path

import pytest
from disturbances import NO_SEARCH
from projects import Project

from infra.local import LocalCluster

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def projects(tmp_path_factory):
    """A folder for projects, which the cluster's worker nodes cannot read."""
    return tmp_path_factory.mktemp("projects")


@pytest.fixture(scope="session")
def cluster(tmp_path_factory, projects):
    cluster = LocalCluster(tmp_path_factory.mktemp("cluster"), hidden=[CHECKOUT, projects])
    cluster.up()
    yield cluster
    cluster.down()


@pytest.fixture(autouse=True)
def every_service_running(cluster):
    """An earlier test may have killed some."""
    cluster.up()


@pytest.fixture(scope="session")
def undisturbed(projects):
    """The same training on this machine alone."""
    project = Project.create(projects / "undisturbed", NO_SEARCH)
    project.run("dvc", "repro", "train")
    return project
