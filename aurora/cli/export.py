"""`aurora export`."""

from pathlib import Path
from typing import Annotated

import typer

from aurora.base.errors import AuroraError
from aurora.base.files import create_output
from aurora.builtin import select_builtin
from aurora.cli.panels import USE
from aurora.cli.photos import ModelOption, OverwriteOption, check_output, writing

app = typer.Typer()


@app.command(rich_help_panel=USE)
def export(
    model: ModelOption = None,
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="FILE", help="NAME.onnx, NAME.safetensors or NAME.mlflow."
        ),
    ] = Path("model.onnx"),
    overwrite: OverwriteOption = False,
) -> None:
    """Write a model as ONNX, as safetensors with a model card, or as an MLflow model to serve."""
    if (suffix := output.suffix.lower()) not in (".onnx", ".safetensors", ".mlflow"):
        raise AuroraError(
            f"the output's name must end in .onnx, .safetensors or .mlflow, not '{output}'"
        )
    if suffix == ".mlflow" and output.exists():
        raise AuroraError(f"{output} exists, and is never replaced; choose another name")
    card = output.with_suffix(".card.md") if suffix == ".safetensors" else None
    check_output(output, suffix, overwrite)
    check_output(card, ".md", overwrite)
    from aurora.workflow.exporting import Export

    found = Export.of(model)
    sources = [Path(model)] if model and Path(model).is_file() else []
    if suffix == ".mlflow":
        with writing(output):
            found.write_mlflow_model(output, sources)
        print(f"Wrote {found.label} to {output}; `mlflow models serve -m {output}` serves it.")
        return
    if found.is_builtin_pair:
        print(
            f"A file holds one model, so this is {select_builtin(True)}, for photographs. "
            f"For other images, export {select_builtin(False)}."
        )
    if card:
        with (
            writing(output),
            create_output(output, overwrite, sources) as staged,
            create_output(card, overwrite, sources) as staged_card,
        ):
            found.write_with_card(staged, staged_card)
        print(f"Wrote {found.label} to {output}, and its model card to {card}.")
        return
    from aurora.inference.onnx_export import export_onnx

    with writing(output), create_output(output, overwrite, sources) as staged:
        gap = export_onnx(found.model, staged, found.identity)
    print(f"Wrote {found.label} to {output}.")
    print(f"ONNX Runtime and PyTorch differ by at most {gap:.1e} grey levels at three sizes.")
