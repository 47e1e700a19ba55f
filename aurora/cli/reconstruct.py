"""`aurora reconstruct`."""

from pathlib import Path
from typing import Annotated

import typer

from aurora.base.errors import AuroraError
from aurora.base.files import create_output
from aurora.cli.panels import USE
from aurora.cli.photos import DeviceOption, OverwriteOption, check_output, say, writing

app = typer.Typer()


@app.command(rich_help_panel=USE)
def reconstruct(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="INPUT", help="Measurements in a .npz file, or an image to measure first."
        ),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The PNG file to write.")
    ],
    model: Annotated[
        str | None,
        typer.Option(
            "--model",
            "-m",
            metavar="REF",
            help="A blind Gaussian denoiser, or bm3d.",
            show_default="the project's champion",
        ),
    ] = None,
    rate: Annotated[float, typer.Option(help="For an image: measurements for each value.")] = 0.25,
    operator: Annotated[
        str, typer.Option(help="For an image: dct, diffraction or gaussian.")
    ] = "dct",
    seed: Annotated[int, typer.Option(min=0, help="For an image: draws the operator.")] = 0,
    iterations: Annotated[int | None, typer.Option(min=1, show_default="12")] = None,
    onsager: Annotated[bool, typer.Option(help="Leave it out only to see its effect.")] = True,
    overwrite: OverwriteOption = False,
    device: DeviceOption = "auto",
) -> None:
    """Recover an image from compressed measurements, with D-AMP."""
    if output.suffix.lower() != ".png":
        raise AuroraError(f"the output must be a file whose name ends in .png, not '{output}'")
    if source.exists() and output.exists() and source.samefile(output):
        raise AuroraError(f"{output} is the input, which is never overwritten")
    check_output(output, ".png", overwrite)

    from aurora import sensing
    from aurora.base.terminal import progress_bar
    from aurora.images.codec import encode_png, read_pixels
    from aurora.images.pixels import from_unit
    from aurora.scores.metrics import psnr
    from aurora.workflow import reconstruction

    denoise, label = reconstruction.load_prior(model, device)
    say(f"Model: {label}")
    if source.suffix.lower() == ".npz":
        original, measurements = None, sensing.Measurements.load(source)
    else:
        original = read_pixels(source)
        measurements = sensing.measure(original, rate, operator, seed)
    total = iterations or reconstruction.ITERATIONS
    with progress_bar("reconstruct") as show:
        image = reconstruction.reconstruct(
            measurements, denoise, total, onsager, progress=lambda done: show(done, total)
        )
    if original is not None and original.dtype == "uint8":
        image = from_unit(image, original.dtype)
    with writing(output), create_output(output, overwrite, [source]) as staged:
        staged.write_bytes(encode_png(image))
    say(f"Wrote {output}, from {len(measurements.values):,} numbers")
    if original is not None:
        print(f"PSNR against {source}: {psnr(image.reshape(original.shape), original):.2f} dB")
