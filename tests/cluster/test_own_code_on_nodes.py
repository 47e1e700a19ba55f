import pytest
from projects import Project, manuals_example

pytestmark = pytest.mark.cluster


def test_own_code_reaches_nodes_that_cannot_read_the_project(cluster, projects):
    module, settings = manuals_example()
    variables = cluster.environment() | {"MLFLOW_EXPERIMENT_NAME": "own-code"}
    variables["AURORA_STORAGE"] += "/own-code"
    project = Project.create(projects / "own-code", settings, **variables)
    (project.folder / "mine.py").write_text(module)
    output = project.run("dvc", "repro")
    assert "Training on 2 CPU worker(s)" in output
    assert "models:/shallow@champion is version 1" in output
