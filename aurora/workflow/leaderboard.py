"""Several networks trained on a project's data and budget, and ranked on its validation data."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from aurora.adapters.mlflow.registry import address_of
from aurora.adapters.mlflow.tracking import TrackedRun, live, metric_name
from aurora.base import project
from aurora.base.errors import AuroraError
from aurora.base.files import fingerprint, read_json, whole_file
from aurora.base.measures import validation_of
from aurora.networks import NETWORKS
from aurora.networks.purpose import Purpose
from aurora.networks.weights import load_model
from aurora.pages.standings import Standing, plot, table
from aurora.settings import Settings
from aurora.workflow.experiments import Workbench, workbench

FOLDER = Path("leaderboard")

_ENTRANT = re.compile(r"(?P<network>[^:=,]+(?::[^:=,]+)?)(?::(?P<options>[^:=,]+=.*)?)?")
#: A comma that no option's name follows is part of a value, as in `widths=[8,16]`.
_BETWEEN_OPTIONS = re.compile(r",(?=\s*(?:\w+\s*=|$))")


@dataclass(frozen=True)
class Leaderboard:
    #: Best first.
    standings: list[Standing]
    #: The entrants whose pipeline failed.
    failed: list[str]


def hold_contest(entrants: list[str]) -> Leaderboard:
    """Without `entrants`, every network takes part, and the project's own if it has one."""
    standings, failed = [], []
    with workbench() as bench:
        entrants = entrants or [*NETWORKS, bench.settings({}).model.network]
        # All are checked first, so that a misspelt name costs no waiting.
        changes = {entrant: _changes_for(entrant, bench) for entrant in entrants}
        for entrant, changed in changes.items():
            settings = bench.settings(changed)  # With the project's code as the run will find it.
            if bench.run(entrant, changed, "register"):
                standings.append(_standing(entrant, settings, bench.folder))
            else:
                failed.append(entrant)
    standings.sort(key=lambda standing: -standing.validation)
    if standings:
        files = FOLDER / "table.md", FOLDER / "plot.png"
        with whole_file(files[0]) as partial:
            partial.write_text(table(standings), "utf-8")
        with whole_file(files[1]) as partial:
            plot(standings).savefig(partial, dpi=130)
        _record(standings, files)
    return Leaderboard(standings, failed)


def parse_entrant(entrant: str) -> tuple[str, dict[str, Any]]:
    """The network and the options in `diva`, `diva:width=32` or `module:Name:width=8,depth=4`."""
    if parts := _ENTRANT.fullmatch(entrant):
        listed = _BETWEEN_OPTIONS.split(parts["options"] or "")
        with suppress(ValueError, YAMLError):
            pairs = [option.split("=") for option in listed if option.strip()]
            options = {name.strip(): YAML(typ="safe").load(value) for name, value in pairs}
            return parts["network"], options
    raise AuroraError(
        f"{entrant}: write a network as in diva, diva:interaction=false,width=32 "
        "or module:Name:width=8"
    )


def _changes_for(entrant: str, bench: Workbench) -> dict[str, Any]:
    network, options = parse_entrant(entrant)
    own = bench.settings({}).model
    inherited = own.options if network == own.network else {}
    changes = {
        "model.network": network,
        "model.options": inherited | options,
        "model.start_from": None,
        "register.name": None,
    }
    bench.settings(changes)
    return changes


def _standing(entrant: str, settings: Settings, outputs: Path) -> Standing:
    model = load_model(outputs / project.MODEL, lambda name, digest: settings.own_code[name])
    metrics = read_json(outputs / project.METRICS)
    measure, score, input_score = validation_of(model.provenance)
    tests = {name: parts.get("test", {}) for name, parts in metrics["scores"].items()}
    return Standing(
        entrant=entrant,
        address=address_of(str(Purpose.of(model)), model),
        parameters=sum(weight.numel() for weight in model.network.parameters()),
        megapixels_per_second=metrics["megapixels_per_second"],
        validation=score,
        validation_input=input_score,
        tests={name: summary for name, summary in tests.items() if "psnr" in summary},
        measure=measure,
    )


def _record(standings: list[Standing], files: Iterable[Path]) -> None:
    """One run with the table and the plot, and a child for each entrant, which MLflow can chart."""
    key = fingerprint([(each.entrant, each.address, each.metrics()) for each in standings])
    with live(TrackedRun("leaderboard", key, {"winner": standings[0].address}, {})) as run:
        for each in standings:
            described = {"network": each.entrant, "model": each.address}
            child = run.child("entrant", fingerprint(key, each.entrant), described)
            child.rename(each.entrant)
            child.log(0, {metric_name(name): value for name, value in each.metrics().items()})
            child.end()
        for path in files:
            run.attach(path)
