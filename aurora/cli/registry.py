"""`aurora models`, `promote`, `history` and `ui`."""

import json
import socket
from dataclasses import asdict
from typing import Annotated, Any

import typer

from aurora.base.errors import AuroraError
from aurora.base.measures import Measure, validation_of
from aurora.base.privacy import redact
from aurora.cli.panels import PICK, JsonOption

NameOption = Annotated[str | None, typer.Option(help="By default, this project's model.")]

app = typer.Typer()


@app.command(rich_help_panel=PICK)
def models(as_json: JsonOption = False) -> None:
    """List the registered versions, with their scores, data, optimiser, speed and aliases."""
    from rich.console import Console
    from rich.table import Column, Table

    from aurora.adapters.mlflow.versions import catalogue

    rows = catalogue()
    if as_json:
        print(json.dumps(rows, indent=1))
        return
    if not rows:
        print("No model is registered yet; run `dvc repro`.")
    for name in sorted({row["name"] for row in rows}):
        headings = "Version, aliases, experiment", "Validation", "Test", "Data", "Optimiser", "MP/s"
        own = [row for row in rows if row["name"] == name]
        some_psnr = any(row["validation_psnr"] or row["test"] for row in own)
        measure = "PSNR" if some_psnr else "Agreement"
        table = Table(
            *(Column(heading, overflow="fold") for heading in headings),
            title=name,
            caption=f"{measure} in dB, with the noisy input's in brackets",
            show_lines=True,
        )
        for row in own:
            table.add_row(*_cells(row))
        Console(markup=False, emoji=False).print(table)


def _cells(row: dict[str, Any]) -> list[str]:
    version = "\n".join([str(row["version"]), *row["aliases"], *filter(None, [row["experiment"]])])
    if row["imported_from"]:
        return [version, "", "", f"imported from {row['imported_from']}", "", ""]
    optimizer, (measure, own, noisy) = row["optimizer"], validation_of(row)
    settings = f"{optimizer['name']}, lr {optimizer['lr']:.2g}"
    if optimizer["name"] == "gpf":
        settings += "\n{projection}, α {alpha:.2g}, β {beta:.0f}".format(**optimizer)
    tests = [f"{n} {s['psnr']:.2f} ({s['input_psnr']:.2f})" for n, s in row["test"].items()]
    return [
        version,
        f"{measure.figure(own)} ({measure.figure(noisy)})"
        + f"\n{measure.label}" * (measure is not Measure.PSNR),
        "\n".join(tests),
        "\n".join([*row["sources"], row["data_hash"][:8]]),
        f"{settings}\n{row['steps']:,} steps",
        f"{row['megapixels_per_second']:.2f}",
    ]


@app.command(rich_help_panel=PICK)
def promote(
    version: int,
    name: NameOption = None,
    alias: Annotated[str, typer.Option(help="Such as staging.")] = "champion",
    reason: Annotated[str | None, typer.Option(help="Kept with the time and your name.")] = None,
) -> None:
    """Make a version the champion, or give it another alias. To roll back, promote an older one."""
    from aurora.adapters.mlflow import champion, connection
    from aurora.workflow.addresses import model_name

    name = model_name(name)
    with connection.explained():
        previous = champion.promote(name, version, alias, reason)
    print(f"models:/{name}@{alias} is version {version}" + f"; it was {previous}" * bool(previous))


@app.command(rich_help_panel=PICK)
def history(name: NameOption = None, as_json: JsonOption = False) -> None:
    """List every move of an alias: when, by whom, from what, and why."""
    from aurora.adapters.mlflow import alias_moves, connection, versions
    from aurora.workflow.addresses import model_name

    with connection.explained():
        known = [] if connection.is_empty() else versions.versions(model_name(name))
    moves = alias_moves.moves(known)
    lines = [printable(str(move)) for move in moves] or ["No move of an alias is recorded."]
    print(json.dumps(list(map(asdict, moves)), indent=1) if as_json else "\n".join(lines))


@app.command(rich_help_panel=PICK)
def ui(port: int = 5000) -> None:
    """Serve MLflow's web interface for this project, on loopback."""
    from aurora.adapters.mlflow import addresses, interface, versions

    stores = addresses.registry_uri(), addresses.tracking_uri()
    if server := next((uri for uri in stores if uri.startswith("http")), None):
        print(f"The server has its own interface: {redact(server).rstrip('/')}/#/models")
        return
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        raise AuroraError(
            f"cannot listen on port {port} ({error}); choose another --port"
        ) from None
    print(f"Serving http://127.0.0.1:{port} until Ctrl-C", flush=True)
    interface.serve(listener, names[0] if len(names := versions.model_names()) == 1 else None)


def printable(text: str) -> str:
    """What others wrote in a registry must not steer the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)
