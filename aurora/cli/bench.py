"""`aurora bench`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from aurora.cli.panels import TRAIN

app = typer.Typer()


@app.command(rich_help_panel=TRAIN)
def bench(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    full: Annotated[bool, typer.Option(help="Add the CPU rows that take minutes.")] = False,
    only: Annotated[
        list[str] | None,
        typer.Option(help="training, optimizer, reader, ray, inference or models."),
    ] = None,
    device: Annotated[str, typer.Option(help="Whose rows to measure: auto, cpu or cuda.")] = "auto",
) -> None:
    """Time training and inference beside plain PyTorch and ONNX Runtime."""
    from aurora.bench.suite import describe, measure

    rows = measure(device, full, only or [])
    if as_json:
        print(json.dumps([asdict(row) for row in rows], indent=1))
    else:
        for row in rows:
            print(describe(row), flush=True)
