"""The report on one training: scores, crops, data, curves, the search and the published figures."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from aurora.base.measures import validation_of
from aurora.data.catalogue import SPLITS, Entry, summarise
from aurora.networks.weights import Model
from aurora.pages import published
from aurora.pages.model_card import channels_in_words
from aurora.pages.render import write_page
from aurora.scores.differences import Rival
from aurora.scores.scoring import REMOVED_GAIN, SetScores
from aurora.scores.unreferenced import AgreementScores


def write_report(
    path: Path,
    model: Model,
    sets: list[SetScores],
    history: dict[str, Any],
    search: dict[str, Any],
    catalogue: Iterable[Entry] = (),
    rivals: Iterable[Rival] = (),
    agreements: Iterable[AgreementScores] = (),
) -> None:
    # Imported here because matplotlib is slow to load, and the other pages have no charts.
    from aurora.pages import plots

    measure, kept_score, _ = validation_of(model.provenance)
    curves = {
        title: plots.chart(draw, history)
        for title, draw, series in [
            ("Loss per batch", plots.loss_per_batch, "batches"),
            ("Loss per epoch", plots.loss_per_epoch, "batches"),
            (f"Validation {measure.label}", plots.validation_score, "validations"),
        ]
        if history[series]
    }
    entries = published.entries(model, sets)
    write_page(
        path,
        "report.html",
        model=model,
        parameters=sum(parameter.numel() for parameter in model.network.parameters()),
        channels=channels_in_words(model.network.channels),
        measure=measure,
        kept_score=kept_score,
        sets=sets,
        agreements=list(agreements),
        removed_gain=REMOVED_GAIN,
        rivals=list(rivals),
        splits=SPLITS,
        sources=summarise(catalogue),
        curves=curves,
        history=history,
        search=search,
        landscape=plots.chart(plots.search_landscape, search) if search["trials"] else None,
        benchmarks=[each for each in published.BENCHMARKS if each.source in entries],
        published=published.PUBLISHED,
        entries=entries,
    )
