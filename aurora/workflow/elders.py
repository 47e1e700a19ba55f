"""The models that a training learns from: the one that it starts from, and its teacher."""

import json
import os

from aurora.adapters.storage import local_path
from aurora.base import project
from aurora.base.errors import AuroraError
from aurora.builtin import BUILTIN, is_builtin
from aurora.data.mix import scale_of, task_of
from aurora.images.scaling import Scaling
from aurora.inference.denoiser import DENOISING
from aurora.networks.channels import takes_together
from aurora.networks.purpose import short_name
from aurora.networks.weights import Model, read_weights, weights_digest
from aurora.settings import Settings
from aurora.training.config import Teacher
from aurora.workflow.references import resolve, weights_file


def start_reference(settings: Settings) -> str | None:
    """`model.start_from`, with a file's path made absolute and `builtin` given its network."""
    if (ref := settings.model.start_from) == BUILTIN:
        return f"{BUILTIN}:{short_name(settings.model.network)}"
    return _located(ref, "model.start_from")


def start_model(settings: Settings, rgb: bool = True) -> tuple[Model | None, bool]:
    """The configured network with the weights to start from, and whether they had other options.

    An option that the settings leave out is as those weights have it. `rgb` says whether three
    channels would be colours.
    """
    if not (ref := start_reference(settings)):
        return None, False
    with weights_file(ref) as (path, _):
        described, state = read_weights(path)
    theirs = described["options"]
    misfit = AuroraError(
        f"model.start_from: {settings.model.start_from} is {described['network']} with "
        f"{described['channels']} channel(s) and the options {json.dumps(theirs)}; make `model` "
        "and prepare.channels match it, or write `options: {}` to take its options"
    )
    if short_name(described["network"]) != short_name(settings.model.network):
        raise misfit
    initial = settings.network().initial_options
    options = theirs | {k: v for k, v in settings.model.options.items() if k not in initial}
    network = settings.network(described["channels"], **options)
    try:
        network.load_state_dict(state)
    except RuntimeError:
        raise misfit from None
    # Three dyes are not alike, as the three colours of a photograph are.
    channels = settings.channels
    if network.channels != channels or (network.channels == 3 and not rgb):
        network = network.with_channels(channels) or network
    if network.channels != channels:
        raise misfit
    return Model(network.eval(), described["task"], described["provenance"]), options != theirs


def teacher_of(settings: Settings, scaling: Scaling | None = None) -> Teacher | None:
    """`scaling` is that of the training pictures, if it is known yet."""
    if not (ref := _located(settings.train.teacher, "train.teacher")):
        return None
    try:
        model = resolve(ref)[0]
        takes_together(model, settings.channels, rgb=True)
        _check_teacher(model, settings, scaling)
    except AuroraError as error:
        raise AuroraError(f"train.teacher: {error}") from None
    return Teacher(model.network.code, model)


def watched_weights(settings: Settings) -> str | dict[str, object]:
    """What DVC must see change if the start or the teacher does."""
    # An alias that this project moves is not followed, or a model that learnt from the champion
    # and then replaced it would be trained on every run.
    (start, _), ref = start_model(settings), settings.model.start_from or ""
    watched = weights_digest(start.network) if start and "@" not in ref else ref
    if not (teacher := teacher_of(settings)):
        return watched
    name, is_alias, _ = str(settings.train.teacher).partition("@")
    is_own = is_alias and name == f"models:/{settings.model_name}"
    return {
        "start_from": watched,
        "teacher": settings.train.teacher if is_own else weights_digest(teacher.model.network),
        "teacher_ensemble": settings.train.teacher_ensemble,
    }


def _check_teacher(model: Model, settings: Settings, scaling: Scaling | None) -> None:
    task = task_of(settings.mix)
    both_denoise = task.startswith(DENOISING) and model.task.startswith(DENOISING)
    if not (both_denoise or model.task == task) or model.scale != scale_of(settings.noises):
        raise AuroraError(f"it is for {model.task}, and the mix is for {task}")
    if settings.train.teacher_ensemble and not model.symmetric:
        raise AuroraError(f"a flip would change {model.task}; turn teacher_ensemble off")
    if scaling and model.scaling.fixed not in (None, scaling.fixed):
        raise AuroraError(f"it was trained with {model.scaling}; give the source that `range`")


def _located(ref: str | None, key: str) -> str | None:
    if not ref or is_builtin(ref) or ref.startswith("models:"):
        return ref or None
    path = local_path(ref)
    if os.path.realpath(path) == os.path.realpath(project.project_root() / project.MODEL):
        raise AuroraError(
            f"{key}: training replaces {project.MODEL}, so it cannot learn from that; "
            "name a copy of the file, or its version in `aurora models` as models:/NAME/VERSION"
        )
    return str(path)
