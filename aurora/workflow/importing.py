"""Making a model of weights that were trained elsewhere."""

import re
from inspect import signature
from pathlib import Path
from typing import Any

from aurora.base.errors import AuroraError
from aurora.base.files import file_digest
from aurora.networks import NETWORKS, build_network
from aurora.networks.purpose import Purpose
from aurora.networks.state_dicts import State, fit, read_state_dict
from aurora.networks.weights import Model, weights_digest
from aurora.workflow.project_settings import project_settings


def import_model(
    path: Path, name: str, channels: int | None, options: dict[str, Any], task: str
) -> tuple[Model, str]:
    """The model, and how its tensors were matched."""
    if not re.fullmatch(r"[\w.-]+", task):
        raise AuroraError(f"a task is a word such as denoise or gaussian-25, not '{task}'")
    state, ordered = read_state_dict(path)
    options = _likely_options(name, state) | options
    network = build_network(name, channels or _likely_channels(state), **options)
    try:
        matched = fit(network, state, ordered)
    except AuroraError as error:
        raise AuroraError(f"{path}: {error}; check --network, --channels and --option") from None
    provenance = {"imported_from": path.name, "imported_sha256": file_digest(path)}
    return Model(network.eval(), task, provenance), matched


def register_imported(model: Model, name: str | None) -> tuple[str, int]:
    """Its name and version. With no validation data behind it, it does not compete."""
    from aurora.adapters.mlflow.champion import ABSENT, CONTEST_TAG
    from aurora.adapters.mlflow.connection import reliably
    from aurora.adapters.mlflow.registry import register
    from aurora.adapters.mlflow.tracking import TrackedRun, live

    chosen = name or str(Purpose.of(model))
    with live(
        TrackedRun("import", weights_digest(model.network)[:16], model.provenance, {})
    ) as run:
        version, _ = reliably(lambda: register(model, chosen, run.id, {}, {CONTEST_TAG: ABSENT}))
    return chosen, int(version.version)


def _kernels(state: State) -> list[tuple[int, ...]]:
    return [tuple(tensor.shape) for tensor in state.values() if tensor.ndim == 4]


def _likely_channels(state: State) -> int:
    return next((inputs for _, inputs, *_ in _kernels(state) if inputs in (1, 3)), 3)


def _likely_options(name: str, state: State) -> dict[str, Any]:
    """Those that the shapes give away or, for a project's own network, those of its settings."""
    if name not in NETWORKS:
        settings = project_settings()
        return settings.model.options if settings and settings.model.network == name else {}
    kernels, known = _kernels(state), signature(NETWORKS[name]).parameters
    sizes = {"width": max((shape[0] for shape in kernels), default=0), "depth": len(kernels)}
    return {option: size for option, size in sizes.items() if option in known and size}
