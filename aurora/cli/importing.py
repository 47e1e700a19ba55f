"""`aurora import`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from aurora.base.errors import AuroraError
from aurora.base.files import create_output
from aurora.cli.panels import USE
from aurora.cli.photos import OverwriteOption, check_output, writing

app = typer.Typer()


@app.command("import", rich_help_panel=USE)
def import_weights(
    file: Annotated[Path, typer.Argument(help="A state dict: .pth, or plain .safetensors.")],
    network: Annotated[str, typer.Option(help="Such as dncnn, or the project's own module:Name.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The .safetensors to write.")
    ],
    channels: Annotated[int | None, typer.Option(show_default="as the tensors suggest")] = None,
    option: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="An option of the network.")
    ] = None,
    task: Annotated[str, typer.Option(help="What it undoes, such as gaussian-25.")] = "denoise",
    register: Annotated[bool, typer.Option("--register", help="Add it to the registry.")] = False,
    name: Annotated[str | None, typer.Option(help="Register it under this name.")] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Make a model of weights that were trained elsewhere."""
    if output.suffix != ".safetensors":
        raise AuroraError(f"the output's name must end in .safetensors, unlike '{output}'")
    if file.exists() and output.exists() and file.samefile(output):
        raise AuroraError(f"{output} is the input, which is never overwritten")
    check_output(output, ".safetensors", overwrite)
    from aurora.pages.model_card import channels_in_words
    from aurora.workflow.importing import import_model, register_imported
    from aurora.workflow.trust import store_model

    model, matched = import_model(file, network, channels, dict(map(_option, option or [])), task)
    if register or name:
        name, version = register_imported(model, name)
        print(f"Registered models:/{name}/{version}")
    with writing(output), create_output(output, overwrite, [file]) as staged:
        store_model(model, staged)
    kind = channels_in_words(model.network.channels)
    print(f"Wrote {output}: {network} in {kind}, with the tensors matched {matched}.")
    if model.network.code:
        print(f"It opens in a project whose model.network is {network}.")


def _option(text: str) -> tuple[str, Any]:
    from ruamel.yaml import YAML, YAMLError

    try:
        name, value = text.split("=", 1)
        return name.strip(), YAML(typ="safe").load(value)
    except (ValueError, YAMLError):
        raise AuroraError(f"write an option as in --option width=32, not '{text}'") from None
