"""What `aurora models` shows of a version, as tags and a description that read well in MLflow."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from aurora.base.measures import Measure, validation_of

#: Releases 0.1 and 0.2 kept the whole summary in this one tag.
EARLIER_TAG = "aurora.summary"
_NUMBERS = "validation_psnr", "validation_input_psnr", "steps", "megapixels_per_second"
#: Only a model that was validated without clean pictures has these.
_AGREEMENTS = "validation_agreement", "validation_input_agreement"
_WORDS = "data_hash", "experiment", "imported_from", "published_from"


def summarise(provenance: Mapping[str, Any], metrics: Mapping[str, Any]) -> dict[str, Any]:
    """An imported model has little of it."""
    tests = {
        source: {key: parts["test"][key] for key in ("psnr", "ssim", "input_psnr")}
        for source, parts in metrics.get("scores", {}).items()
        if "psnr" in parts.get("test", {})
    }
    known = {**provenance, **metrics}
    keys = *_NUMBERS, *(key for key in _AGREEMENTS if key in known), *_WORDS, "sources", "optimizer"
    return {key: known.get(key) for key in keys} | {"test": tests}


def as_tags(summary: Mapping[str, Any]) -> dict[str, str]:
    tags = {key: summary.get(key) for key in (*_NUMBERS, *_AGREEMENTS, *_WORDS)}
    tags["sources"] = _listed(summary["sources"] or [])
    tags["optimizer"] = _listed(f"{k} {v}" for k, v in (summary["optimizer"] or {}).items())
    for source, scores in summary["test"].items():
        name = re.sub(r"[^\w -]", "_", source)
        tags[f"test.{name}"] = _listed(f"{key} {value}" for key, value in scores.items())
    return {key: str(value) for key, value in tags.items() if value not in (None, "")}


def summary_of(tags: Mapping[str, str]) -> dict[str, Any]:
    tags = {key: text for key, text in tags.items() if text}  # Empty stands for deleted.
    summary: dict[str, Any] = {key: _value(tags.get(key)) for key in _NUMBERS}
    summary |= {key: _value(tags[key]) for key in _AGREEMENTS if key in tags}
    summary |= {key: tags.get(key) for key in _WORDS}
    tests = {key[5:]: _pairs(text) for key, text in tags.items() if key.startswith("test.")}
    sources = tags["sources"].split(", ") if "sources" in tags else []
    summary |= {"sources": sources, "optimizer": _pairs(tags.get("optimizer", "")), "test": tests}
    return summary | json.loads(tags.get(EARLIER_TAG, "{}"))


def description(summary: Mapping[str, Any], report: str | None) -> str:
    """In Markdown. `report` is the address of the report within MLflow's interface."""
    if summary["imported_from"]:
        return f"Imported from {_plain(summary['imported_from'])}."
    scores = [("validation crops", *validation_of(summary))]
    scores += [
        (f"{_plain(name)} test", Measure.PSNR, *Measure.PSNR.read(test))
        for name, test in summary["test"].items()
    ]
    lines = [
        "; ".join(
            f"{m.in_words(own)} on {name}, from {m.figure(noisy)}" for name, m, own, noisy in scores
        )
        + ".",
        f"Trained on {_plain(_listed(summary['sources']))} for {summary['steps']:,} steps.",
        f"[Open the report]({report})" if report else "",
    ]
    return "\n\n".join(filter(None, lines))


def _listed(items: Any) -> str:
    return ", ".join(item.replace(", ", ",") for item in items)


def _pairs(text: str) -> dict[str, Any]:
    pairs = (item.partition(" ") for item in text.split(", ") if item)
    return {key: _value(value) for key, _, value in pairs}


def _value(text: str | None) -> Any:
    with suppress(ValueError, TypeError):
        return json.loads(text or "")
    return text


def _plain(text: str) -> str:
    """A user's name for a file or a source stays text."""
    return re.sub(r"[^\w ,.-]", "_", text)
