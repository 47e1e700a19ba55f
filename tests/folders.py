"""Drawing folders of pictures, and fetching them."""

from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from aurora.base.files import seed_from
from aurora.images.codec import encode_png
from aurora.sources.folders import Folders
from aurora.sources.gather import FetchSettings, gather


def scene(seed, side=64):
    """Shapes of all sizes with sharp edges, in floats from 0 to 255."""
    random = np.random.default_rng(seed_from(seed))
    picture = np.full((side, side, 3), 50.0)
    for size, contrast in [(side / 6, 70), (side / 16, 45), (2.5, 30)]:
        shapes = gaussian_filter(random.normal(size=(side, side)), size, mode="wrap")
        picture += (shapes > np.median(shapes))[..., None] * random.uniform(0.6, 1, 3) * contrast
    return picture


def eight_bit(picture):
    return picture.clip(0, 255).round().astype(np.uint8)


def save(path: Path, picture, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if picture.dtype == np.uint16:
        path.write_bytes(encode_png(picture))
    else:
        Image.fromarray(eight_bit(picture).squeeze()).save(path, **options)


def draw(root, names):
    """A different picture for each name."""
    for name in names:
        save(root / f"{name}.png", scene(name, 48))


def fetch(root, datasets=(), record_path=None, **folders):
    """Each source is a `Folders`, or the name of a folder of clean pictures."""
    folders = {n: Folders(clean=f) if isinstance(f, str) else f for n, f in folders.items()}
    settings = FetchSettings(
        datasets=list(datasets), folders=folders, validation_share=0.2, test_share=0.1
    )
    places = {"downloads": root / "downloads", "cache": root / "cache"}
    return gather(settings, patch=48, locate=root.joinpath, record_path=record_path, **places)
