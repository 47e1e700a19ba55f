"""What commands of every kind share: their headings in `aurora --help`, and `--json`."""

from typing import Annotated

import typer

USE, TRAIN, PICK = "Use a model", "Train one", "Pick one"

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
