"""Running `aurora denoise` on one input with the built-in model."""

from typer.testing import CliRunner

from aurora.cli.denoise import app


def run_denoise(source, *options):
    """Return the result's path and the command's messages. Its errors are raised."""
    output_directory = source.parent / f"denoised-{source.name}.d"
    arguments = ["denoise", source, "-o", output_directory, "-m", "builtin", *options]
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    [output] = output_directory.glob("[!.]*")
    return output, " ".join(result.stderr.split())
