"""The terms that follow for a model from the images that it was trained on."""

from typing import Any

from aurora.sources.named import DATASETS
from aurora.sources.public import CREDITS as RESEARCH_SETS

#: The models that another may owe its weights to, as its provenance names them.
ELDERS = "parent", "teacher"


def sources_of(provenance: dict[str, Any]) -> dict[str, Any]:
    """Its own sources, those of its start and its teacher, and the terms that follow."""
    mix = provenance.get("settings", {}).get("mix", {})
    own = {part["source"] for part in mix.values() if part["weight"]}
    every = provenance.get("sources", [])
    named = (source for role in ELDERS for source in provenance.get(role, {}).get("sources", []))
    # Earlier releases recorded only both together.
    inherited = sorted({*named, *(source for source in every if source not in own)})
    return {
        "own_sources": sorted(own),
        "inherited_sources": inherited,
        "licence": _licence(every, imported_in(provenance)),
        "credits": provenance.get("credits", []),
    }


def imported_in(provenance: dict[str, Any]) -> str | None:
    """The imported files that a model's weights come from, however many trainings ago."""
    records = [provenance, *(provenance.get(role, {}) for role in ELDERS)]
    names = dict.fromkeys(filter(None, (record.get("imported_from") for record in records)))
    return " and ".join(names) or None


def _licence(sources: list[str], imported_from: str | None = None) -> str:
    terms = []
    if research := [name for name in sources if name in RESEARCH_SETS]:
        terms.append(f"For non-commercial research only, because of {', '.join(research)}.")
    if own := [name for name in sources if name not in DATASETS]:
        terms.append(f"The rights in the images of {', '.join(own)} apply.")
    if imported_from:
        terms.append(f"The terms of {imported_from}, from which its weights come, apply.")
    return " ".join(terms) or "Its images are freely licensed or drawn, and restrict no use."
