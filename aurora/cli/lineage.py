"""`aurora show` and `aurora publish`."""

import json
from typing import Annotated

import typer

from aurora.base.privacy import redact
from aurora.cli.panels import PICK, JsonOption
from aurora.cli.registry import NameOption, printable

VersionArgument = Annotated[str, typer.Argument(help="A number, an alias, or models:/NAME/3.")]

app = typer.Typer()


@app.command(rich_help_panel=PICK)
def show(
    version: VersionArgument = "champion",
    name: NameOption = None,
    as_json: JsonOption = False,
    params: Annotated[
        bool, typer.Option("--params", help="Print a params.yaml that trains it again.")
    ] = False,
) -> None:
    """Tell what made a version: its settings, images, parent, code, hardware, cost and licence."""
    from aurora.adapters.mlflow.alias_moves import Move
    from aurora.pages.model_card import story
    from aurora.workflow.addresses import version_address
    from aurora.workflow.lineage import lineage_of
    from aurora.workflow.retraining import params_for

    facts = lineage_of(version_address(version, name))
    if params:
        print(params_for(facts), end="")
    elif as_json:
        print(json.dumps(facts, indent=1))
    else:
        lines = [f"{subject:15} {text}" for subject, text in story(facts).items()]
        lines += [f"{'History':15} {Move(**move)}" for move in facts["history"]]
        print(f"models:/{facts['name']}/{facts['version']}", *map(printable, lines), sep="\n")
        print("--json adds every setting and image, and --params gives a params.yaml.")


@app.command(rich_help_panel=PICK)
def publish(
    version: VersionArgument,
    to: Annotated[str, typer.Option(metavar="URI", help="An MLflow store, or a project's folder.")],
    name: NameOption = None,
    as_name: Annotated[str | None, typer.Option("--as", help="Its name there.")] = None,
    alias: Annotated[str | None, typer.Option(help="An alias to give it there.")] = None,
) -> None:
    """Copy a version with its lineage to another registry, unless it is there already."""
    from aurora.adapters.mlflow.publishing import publish as copy
    from aurora.workflow.addresses import version_address

    copied, is_new = copy(version_address(version, name), to, as_name, alias)
    done = "Published as" if is_new else "Already there as"
    print(f"{done} models:/{copied.name}/{copied.version} in {redact(to)}")
