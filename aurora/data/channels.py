"""How many channels the model has, and which pictures and noises suit that number."""

from collections import Counter
from typing import Literal

from aurora.data.catalogue import Entry
from aurora.noise import Camera, Noise, Raw

Channels = int | Literal["auto"]
#: Either can be read as the other.
GREY_OR_COLOUR = {1, 3}
#: These imitate a camera's colour filters, and JPEG.
CAMERA_NOISES = (Camera, Raw)


def channels_for(catalogue: list[Entry], asked: Channels) -> int:
    """With `auto`, that of the pictures with real noise if there are any, and colour over grey."""
    if asked != "auto":
        return asked
    learning = [entry for entry in catalogue if entry.split != "test"]
    real = [entry for entry in learning if entry.files.keys() != {"clean"}]
    counts = Counter(entry.channels or 3 for entry in real or learning)
    if counts.keys() <= GREY_OR_COLOUR:
        return max(counts, default=3)
    return counts.most_common(1)[0][0]


def channel_problems(
    catalogue: list[Entry], asked: Channels, noises: list[Noise | None]
) -> list[str]:
    channels = channels_for(catalogue, asked)
    suitable = {*GREY_OR_COLOUR, None} if channels in GREY_OR_COLOUR else {channels}
    misfits = {(e.source, e.channels): e for e in reversed(catalogue) if e.channels not in suitable}
    is_uniform = len({entry.channels for entry in catalogue}) == 1
    problems = [
        f"{entry.source}: the model is to have {channels} channel(s), but {entry.name} "
        + (f"has {entry.channels}; " if entry.channels else "is grey or colour; ")
        + ("set prepare.channels to auto" if is_uniform else "train a model for each number")
        for entry in misfits.values()
    ]
    return problems + [
        f"the noise `{kind}` is for grey or colour pictures, not for {channels} channels; "
        "choose gaussian, poisson-gaussian, photons or correlated"
        for kind in sorted({noise.kind for noise in noises if isinstance(noise, CAMERA_NOISES)})
        if channels not in GREY_OR_COLOUR
    ]
