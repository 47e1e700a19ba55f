"""A denoiser with its options, as the files of a batch or of a request are given to it."""

from functools import cache, partial

import numpy as np

from aurora.builtin import builtin_weights
from aurora.images.ranges import ValueRange
from aurora.images.treating import ModelChoice, Part, Treatment
from aurora.inference.denoiser import DENOISING, Denoiser
from aurora.networks.weights import Model, load_model


def treatment_of(
    denoiser: Denoiser,
    strength: float = 1.0,
    ensemble: bool = False,
    value_range: ValueRange | None = None,
    linear: bool | None = None,
) -> Treatment:
    denoiser.require_options(strength, ensemble)

    def apply(part: Part) -> np.ndarray:
        return denoiser.select(part.is_photograph).apply(
            part.pixels,
            strength,
            ensemble,
            part.progress,
            value_range=part.value_range,
            alpha=False,
            rgb=part.rgb,
            dtype=part.dtype,
        )

    def select_model(is_photograph: bool) -> ModelChoice:
        selected = denoiser.select(is_photograph)
        purpose = "the model for photographs" if is_photograph else "the range-free model"
        note = "" if selected is denoiser else f"denoised with {selected.label}, {purpose}"
        return ModelChoice(selected.is_range_free, note)

    model = denoiser.model
    return Treatment(
        apply,
        model.scale,
        model.network.channels,
        denoiser.find_range,
        value_range,
        linear,
        select_model,
        trusts_looks=partial(_knows_only_screens, model),
        denoises=min(strength, 1) if model.task.startswith(DENOISING) else 0,
    )


def _knows_only_screens(model: Model) -> bool:
    """The built-in model's sets are all sRGB. Users' pictures were learnt as they are stored."""
    sources = set(model.provenance.get("sources", []))
    return bool(sources) and not model.network.is_equivariant and sources <= _builtin_sources()


@cache
def _builtin_sources() -> set[str]:
    return set(load_model(builtin_weights()).provenance.get("sources", []))
