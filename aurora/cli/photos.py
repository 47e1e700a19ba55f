"""What the commands that run a model have in common: options, messages and output files."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from aurora.base.errors import AuroraError

if TYPE_CHECKING:
    from aurora.inference import Denoiser

ModelOption = Annotated[
    str | None,
    typer.Option(
        "--model",
        "-m",
        metavar="REF",
        help="A weights file, models:/NAME@ALIAS, models:/NAME/VERSION or builtin.",
        show_default="the project's champion, else builtin",
    ),
]
DeviceOption = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
PrecisionOption = Annotated[str, typer.Option(help="auto, fp32, bf16 or int8.")]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace existing outputs.")]
FastOption = Annotated[
    bool, typer.Option("--fast", help="Compute in int8 where that costs a picture under 0.1 dB.")
]
RangeOption = Annotated[
    tuple[float, float] | None,
    typer.Option(
        "--range",
        metavar="LOW HIGH",
        help="The values of black and white. A range-free model needs none.",
        show_default="from each file",
    ),
]
LinearOption = Annotated[
    bool | None,
    typer.Option(
        "--linear/--no-linear",
        help="Whether values are in proportion to the light, and so need a tone curve.",
        show_default="as each file says",
    ),
]


def load_denoiser(ref: str | None, device: str, precision: str, fast: bool) -> "Denoiser":
    from aurora.base.terminal import send_messages_to
    from aurora.workflow.references import load

    if fast and precision not in ("auto", "int8"):
        raise AuroraError(f"--fast means int8, so it cannot go with --precision {precision}")
    if sys.stderr.isatty():
        send_messages_to()  # Above the progress bar, and not through it.
    return load(ref, device, "int8" if fast else precision)


def say(message: str) -> None:
    """Messages go to stderr, which leaves stdout to the results."""
    print(message, file=sys.stderr)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def check_output(path: Path | None, suffix: str, overwrite: bool) -> None:
    if path and path.exists():
        # Even with --overwrite, a slip of the shell must not cost a photograph or a model.
        if path.suffix.lower() != suffix or path.is_dir():
            raise AuroraError(f"{path} exists and is not a {suffix} file; choose another name")
        if not overwrite:
            raise AuroraError(f"{path} exists; add --overwrite to replace it")


def unused_name(path: Path) -> Path:
    """`path`, or if that is taken, the first free one of name-2, name-3 and so on."""
    names = (path.with_stem(f"{path.stem}-{n}") if n > 1 else path for n in count(1))
    return next(name for name in names if not name.exists())


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AuroraError(f"cannot write {path}: {error.strerror}") from error
