"""A model's story in words: for the terminal, and as a card that travels with its weights."""

from collections import Counter
from datetime import timedelta
from typing import Any

from aurora.base.measures import validation_of
from aurora.images.scaling import Scaling
from aurora.pages.markdown import markdown_table

UNKNOWN = "not recorded"


def story(facts: dict[str, Any]) -> dict[str, str]:
    """A line for each subject. `facts` are a version's lineage, or the part that a file holds."""
    kind, scaling = channels_in_words(facts["channels"]), facts.get("scaling")
    lines = {
        "Network": f"{facts['network']}, {kind}" + _listed(facts["options"], ", "),
        "Task": facts["task"],
        "Scaling": scaling and str(Scaling.from_json(scaling)),
        "Aliases": ", ".join(facts.get("aliases", [])),
        "Experiment": facts.get("experiment"),
        "Imported from": facts.get("imported_from"),
        "Published from": facts.get("published_from"),
    }
    if facts.get("settings"):
        lines |= _training(facts)
    lines |= {"Licence": facts["licence"], "Weights": f"SHA-256 {facts['weights']}"}
    return {subject: text for subject, text in lines.items() if text}


def model_card(title: str, file_name: str, facts: dict[str, Any]) -> str:
    """In Markdown. It names no image, path or person."""
    private = "Started from", "Teacher", "Published from", "Code"
    rows = [[subject, text] for subject, text in story(facts).items() if subject not in private]
    credits = markdown_table(["Credits"], [[credit] for credit in facts["credits"]])
    use = markdown_table(["To use it"], [[f"aurora denoise photo.jpg -o out --model {file_name}"]])
    tables = [markdown_table(["Model", title], rows), use, *[credits] * bool(facts["credits"])]
    return "\n".join(["# Model card\n", *tables])


def channels_in_words(count: int) -> str:
    return {1: "grey", 3: "colour"}.get(count, f"{count} channels")


def _training(facts: dict[str, Any]) -> dict[str, str | None]:
    train, parent = facts["settings"]["train"], facts.get("parent")
    measure, own, noisy = validation_of(facts)
    teacher = train.get("teacher") and _elder(train["teacher"], facts["teacher"])
    scores = [
        f"{n} {s['psnr']:.2f} dB, from {s['input_psnr']:.2f}"
        for n, s in facts.get("test", {}).items()
    ]
    return {
        "Validation": f"{measure.in_words(own)}, from {measure.figure(noisy)}",
        "Test": "; ".join(scores),
        "Contest": facts.get("contest"),
        "Own data": ", ".join(facts["own_sources"]),
        "Inherited data": ", ".join(facts["inherited_sources"]),
        "Images": _images(facts.get("images")),
        "Started from": parent and _elder(facts["settings"]["model"]["start_from"], parent),
        "Teacher": teacher and teacher + ", as a self-ensemble" * train["teacher_ensemble"],
        "Training": "{steps:,} steps of {batch_size} patches of {patch}×{patch}, {loss} loss, "
        "{schedule} schedule, seed {seed}".format(**train),
        "Optimiser": _listed(facts["settings"]["optimizer"]),
        "Code": _code(facts),
        "Hardware": facts.get("hardware") or UNKNOWN,
        "Cost": "; ".join(_cost(*item) for item in (facts.get("cost") or {}).items()) or UNKNOWN,
    }


def _listed(values: dict[str, Any], before: str = "") -> str:
    return before * bool(values) + ", ".join(f"{key} {value}" for key, value in values.items())


def _images(images: list[dict[str, Any]] | None) -> str:
    counts = Counter(image["split"] for image in images or [])
    splits = [f"{counts[split]:,} {split}" for split in ("train", "validation", "test")]
    return ", ".join(splits) if images else UNKNOWN


def _elder(reference: str, known: dict[str, Any]) -> str:
    if (address := known.get("address")) and address != reference:
        return f"{reference}, which was {address}"
    return reference + ("" if known["weights"] else f"; its weights were {UNKNOWN}")


def _code(facts: dict[str, Any]) -> str:
    release = f"Aurora {facts['aurora_version']}"
    if not facts.get("commit"):
        return f"{release}; the commit was {UNKNOWN}"
    if (changed := facts["uncommitted"]) is None:
        changes = f"whether anything was uncommitted was {UNKNOWN}"
    else:
        changes = f"uncommitted: {', '.join(changed) or 'nothing'}"
    return f"{release}; commit {facts['commit'][:12]}, {changes}"


def _cost(stage: str, cost: dict[str, float]) -> str:
    unit, seconds = (
        ("GPU", cost["gpu_seconds"]) if cost["gpu_seconds"] else ("core", cost["core_seconds"])
    )
    return f"{stage} {timedelta(seconds=round(cost['seconds']))}, {seconds / 3600:.2f} {unit}-hours"
