"""Reading images from disk for scoring, with whether the model was trained on them."""

from collections.abc import Callable, Container, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from aurora.base.errors import AuroraError
from aurora.base.files import seed_from
from aurora.data.catalogue import Entry
from aurora.data.views import scored_views
from aurora.images.pairs import Pair
from aurora.images.pixels import to_unit
from aurora.noise import Noise
from aurora.scores.pair_pages import AS_STORED, Reading, page_name, pair_pages
from aurora.scores.scoring import Example
from aurora.sources.names import family_of
from aurora.sources.scenes import MANY_NAMES


def read_examples(
    pairs: list[Pair],
    on_problem: Callable[[str], None],
    seen: Container[Path] = (),
    reading: Reading = AS_STORED,
    on_pair: Callable[[int], None] = lambda done: None,
) -> Iterator[Example]:
    """Each page of each pair that can be scored. The next is decoded while the caller works."""
    scenes = scenes_by_name([pair.name for pair in pairs])

    def read() -> Iterator[Example]:
        for done, pair in enumerate(pairs):
            on_pair(done)
            try:
                yield from read_pair(pair, scenes[pair.name], seen, reading)
            except AuroraError as error:
                on_problem(str(error))

    examples = read()
    with ThreadPoolExecutor(1) as reader:
        upcoming = reader.submit(next, examples, None)
        while example := upcoming.result():
            upcoming = reader.submit(next, examples, None)
            yield example


def scenes_by_name(names: list[str]) -> dict[str, str]:
    """A subfolder is a scene, and so are names that differ only in a crop or frame number."""
    tops = {name: name.split("/")[0] for name in names}
    if len(set(tops.values())) == 1:  # Then the one subfolder only holds the set.
        tops = {name: name.split("/", 1)[-1].split("/")[0] for name in names}
    families = {name: family_of(top, not name.endswith(top)) for name, top in tops.items()}
    numbers_count_scenes = len({f.stem for f in families.values() if f}) < MANY_NAMES
    return {
        name: family.stem if family and (family.certain or not numbers_count_scenes) else tops[name]
        for name, family in families.items()
    }


def read_pair(pair: Pair, scene: str, seen: Container[Path], reading: Reading) -> Iterator[Example]:
    is_seen = pair.clean in seen or pair.noisy in seen
    for example in pair_pages(pair, reading):
        yield replace(example, seen_in_training=is_seen, scene=scene)


def read_degraded(
    entry: Entry, images: Path, seen: Container[Path], noise: Noise, channels: int
) -> Iterator[Example]:
    """Each page of a clean image, with noise that follows from its name."""
    is_seen = images / entry.file in seen
    for page, view in enumerate(scored_views(entry, images, channels)):
        name, clean = page_name(entry.name, page, entry.pages), view["clean"]
        noisy = degrade(clean, noise, seed_from(name))
        yield Example(name, noisy, clean, is_seen, scene=entry.scene, rgb=entry.scaling.rgb)


def degrade(clean: np.ndarray, noise: Noise, seed: int) -> np.ndarray:
    batch = torch.from_numpy(to_unit(clean)).permute(2, 0, 1)[None]
    return as_pixels(noise(batch, torch.Generator().manual_seed(seed))[0])


def as_pixels(image: torch.Tensor) -> np.ndarray:
    return image.permute(1, 2, 0).contiguous().numpy()
