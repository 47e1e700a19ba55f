"""The sample: freely licensed photographs that are installed with scikit-image."""

from importlib.util import find_spec
from pathlib import Path

from aurora.base.errors import AuroraError
from aurora.data.catalogue import Found, Split

CREDIT = (
    "Photographs distributed with scikit-image, CC0 or with no known copyright restrictions: "
    "NASA, SpaceX, Mikael Häggström, the Center for Microscopy and Molecular Imaging, Lav "
    "Varshney, Rachel Michetti, Stefan van der Walt, CC0Textures, linolafett, the Brooklyn "
    "Museum and Wikimedia Commons."
)

PHOTOS: dict[str, Split] = {
    "astronaut.png": "train",
    "brick.png": "train",
    "camera.png": "train",
    "coins.png": "train",
    "grass.png": "train",
    "gravel.png": "train",
    "hubble_deep_field.jpg": "train",
    "ihc.png": "train",
    "rocket.jpg": "train",
    "text.png": "train",
    "coffee.png": "validation",
    "chelsea.png": "test",
}


def sample_folder() -> Path:
    package = find_spec("skimage")  # importing it would take longer than reading the photos
    if package is None or package.origin is None:
        raise AuroraError("the sample needs scikit-image; install it with pip")
    return Path(package.origin).parent / "data"


def find_sample(downloads: Path) -> list[Found]:
    paths = {sample_folder() / file: split for file, split in PHOTOS.items()}
    return [Found(path.stem, path.stem, split, path) for path, split in paths.items()]
