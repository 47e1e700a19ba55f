"""The steps of `fetch`."""

from aurora.base import project
from aurora.base.errors import refuse
from aurora.base.files import file_digest, fingerprint, write_json
from aurora.data.catalogue import Entry, save_catalogue
from aurora.data.channels import channel_problems, channels_for
from aurora.noise import Noise
from aurora.noise.own import OwnNoise
from aurora.settings import Settings
from aurora.sources.gather import check_mix, log_notes
from aurora.training import edits
from aurora.training.losses import own_loss
from aurora.training.trying_out import try_loss, try_network, try_noise
from aurora.workflow.derived_files import restrict_project_directories
from aurora.workflow.doctor import diagnose
from aurora.workflow.elders import watched_weights
from aurora.workflow.jobs import project_images

_DECIDING_SUFFIXES = {".py", ".html", ".css", ".tsv", ".safetensors"}


def check_services(settings: Settings) -> None:
    """Stop unless Ray, the storage and MLflow can do the job."""
    failures = [f"{found.service}: {found.text}" for found in diagnose(settings) if not found.ok]
    refuse("the pipeline cannot start", failures)


def check_own_code(settings: Settings) -> None:
    """Try the project's own network, loss and noise on one batch."""
    noises = [noise for noise in settings.noises if isinstance(noise, OwnNoise)]
    if not (settings.own_code or noises):
        return
    asked, patch = settings.prepare.channels, settings.train.patch
    channels = channels_for(project_images(settings) if asked == "auto" else [], asked)
    if code := settings.own_code.get(settings.model.network):
        try_network(settings.network(channels), code, patch)
    if code := settings.own_code.get(settings.train.loss):
        try_loss(own_loss(code), code, channels, patch)
    for noise in noises:
        try_noise(noise, channels, patch)


def find_images(settings: Settings) -> list[Entry]:
    """Every image, checked, with its scene and its side of the split."""
    log_notes(catalogue := project_images(settings))
    restrict_project_directories(catalogue)
    misfits = channel_problems(catalogue, settings.prepare.channels, settings.noises)
    refuse("the channels do not fit", misfits)
    check_mix(settings.mix, catalogue)
    return catalogue


def save_images(catalogue: list[Entry]) -> None:
    """The test images are listed apart, so that a new one reruns only `evaluate`."""
    save_catalogue([e for e in catalogue if e.split != "test"], project.LEARNING_CATALOGUE)
    save_catalogue([e for e in catalogue if e.split == "test"], project.TEST_CATALOGUE)


def save_other_inputs(settings: Settings) -> None:
    """Write down what DVC cannot watch for itself: weights to learn from, kernels and code.

    It follows `save_images`, whose catalogue says how many channels `auto` is.
    """
    write_json(project.START, watched_weights(settings))
    write_json(project.NOISE_FILES, [n.files for n in settings.noises if n and n.files])
    for stage, digests in _code_of_stages(settings).items():
        write_json(project.CODE / f"{stage}.json", digests)


def _code_of_stages(settings: Settings) -> dict[str, dict[str, str]]:
    def own(noises: list[Noise | None]) -> dict[str, str]:
        codes = [*settings.own_code.values(), *(n.code for n in noises if isinstance(n, OwnNoise))]
        return {code.reference: code.digest for code in codes}

    mixed = [part.noise for part in settings.mix.values()]
    used, edited = (
        edits.parts_used(settings.model.network, settings.train.loss, mixed),
        edits.edited_parts(),
    )
    files = (p for p in project.PACKAGE.rglob("*") if p.suffix in _DECIDING_SUFFIXES)
    return {
        "prepare": {"aurora": edits.library().digest("aurora.data.sharding.write_shards")},
        "tune": own(mixed) | edits.only(used | {edits.SEARCH}, edited),
        "train": own(mixed) | edits.only(used, edited),
        # Scoring is quick, so any change in the library is reason enough to do it again.
        "evaluate": own(settings.noises) | {"aurora": fingerprint(sorted(map(file_digest, files)))},
    }
