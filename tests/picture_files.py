"""Pictures, and ways through the codec, for the tests of file formats."""

import io
import shutil
import subprocess

import numpy as np
import pytest
import pyvips
import tifffile
from PIL import Image

from aurora.images.pixels import white
from aurora.images.rewriting import AS_INPUT, Treatment, rewrite_encoded, rewrite_file

P3 = bytes(pyvips.Image.profile_load("p3"))
MAKE, ORIENTATION, EXIF_IFD, ISO, TAKEN = 271, 274, 0x8769, 0x8827, 0x9003
XMP = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/">'
    b'<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    b'<rdf:Description rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Rating="4"/>'
    b"</rdf:RDF></x:xmpmeta>"
)


def treating(transform, **options):
    return Treatment(lambda part: transform(part.pixels), **options)


def transform_encoded(data, transform, output=AS_INPUT, **options):
    return rewrite_encoded(data, treating(transform, **options), output)


def rewritten(source, transform=np.copy, output=AS_INPUT, name=None, **options):
    """The path of the result, and the notes."""
    target = source.with_name(name or "new-" + source.name)
    return target, rewrite_file(source, target, treating(transform, **options), output)


def parts_of(source, **options):
    """What a network would be given."""
    parts = []
    treatment = Treatment(lambda part: parts.append(part) or part.pixels, **options)
    rewrite_file(source, source.with_name("seen-" + source.name), treatment)
    return parts


def enlarge(pixels):
    return pixels.repeat(2, 0).repeat(2, 1)


def upside_down(pixels):
    return pixels[::-1].copy()


def scene(bands=3, dtype=np.uint8, size=(48, 64), noise=0.02):
    """Lopsided ramps under noise, so that any turn, mirror or swap of channels shows."""
    y, x = np.mgrid[: size[0], : size[1]] / np.reshape(size, (2, 1, 1))
    ramps = [0.1 + 0.8 * x * y, 0.2 + 0.6 * y, 0.7 - 0.5 * x, 0.9 - 0.4 * y * y]
    values = np.dstack((ramps * bands)[:bands])
    values += np.random.default_rng(0).normal(0, noise, values.shape)
    return (values.clip(0, 1) * white(dtype)).astype(dtype)


def camera_exif(orientation=1):
    exif = Image.Exif()
    exif[MAKE], exif[ORIENTATION] = "Canon", orientation
    exif.get_ifd(EXIF_IFD).update({ISO: 3200, TAKEN: "2024:05:06 07:08:09"})
    return exif


def by_pillow(image, kind, **options):
    file = io.BytesIO()
    image = Image.fromarray(image.squeeze()) if isinstance(image, np.ndarray) else image
    image.save(file, kind, **{"lossless": True, "exact": True} | options)
    return file.getvalue()


def by_tifffile(pixels, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, pixels, **options)
    return file.getvalue()


def saved(path, data):
    path.write_bytes(data)
    return path


def tool(*arguments):
    """What another program prints."""
    if not shutil.which(arguments[0]):
        pytest.skip(f"needs {arguments[0]}")
    return subprocess.run(list(map(str, arguments)), check=True, capture_output=True).stdout


def tags_of(path, *names):
    return (
        tool("exiftool", "-s3", "-n", "-a", *(f"-{name}" for name in names), path)
        .decode()
        .split("\n")[:-1]
    )


def dng(mosaic, black=512, top=16383, neutral=(0.5, 1, 0.625), orientation=1, extra_tags=()):
    """Of an RGGB sensor whose white-balanced colours are those of sRGB, or H×W×3 without a mosaic.

    `extra_tags` replace the default tags of the same code.
    """
    from_xyz = [[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.204, 1.057]]

    def rationals(values):
        return [n for value in np.ravel(values) for n in (round(value * 10_000), 10_000)]

    tags = [
        (MAKE, "s", 0, "Aurora"),
        (272, "s", 0, "Simulated"),
        (ORIENTATION, "H", 1, orientation),
        (33421, "H", 2, (2, 2)),
        (33422, "B", 4, (0, 1, 1, 2)),
        (50706, "B", 4, (1, 4, 0, 0)),
        (50708, "s", 0, "Aurora Simulated"),
        (50714, "H", 1, black),
        (50717, "H", 1, top),
        (50721, "2i", 9, rationals(np.diag(neutral) @ from_xyz)),
        (50728, "2I", 3, rationals(neutral)),
        (50778, "H", 1, 21),
    ]
    tags = {tag[0]: tag for tag in [*tags, *extra_tags]}
    layout = {"photometric": "cfa"}
    if mosaic.ndim == 3:
        layout = {"photometric": "linear_raw", "planarconfig": "contig"}
        del tags[33421], tags[33422]
    return by_tifffile(
        mosaic.astype(np.uint16), metadata=None, extratags=[*tags.values()], **layout
    )


def exposed(light, photons=None, neutral=(0.5, 1, 0.625), black=512, top=16383):
    """The mosaic that linear sRGB `light` leaves, with the noise of so many `photons` at white."""
    rows, columns = np.indices(light.shape[:2])
    mosaic = (light * neutral)[rows, columns, rows % 2 + columns % 2]
    if photons:
        random = np.random.default_rng(1)
        mosaic = (random.poisson(mosaic * photons) + random.normal(0, 1.5, mosaic.shape)) / photons
    return np.rint(black + mosaic * (top - black)).clip(0, top)


def fits_unit(array, first=True, **cards):
    bits = 8 * array.itemsize * (-1 if array.dtype.kind == "f" else 1)
    sizes = {f"NAXIS{n}": size for n, size in enumerate(array.shape[::-1], 1)}
    start, rest = (
        ({"SIMPLE": "T"}, {}) if first else ({"XTENSION": "'IMAGE   '"}, {"PCOUNT": 0, "GCOUNT": 1})
    )
    cards = start | {"BITPIX": bits, "NAXIS": array.ndim} | sizes | rest | cards
    header = "".join(f"{key:8}= {value:>20}".ljust(80) for key, value in cards.items()) + "END"
    data = array.astype(array.dtype.newbyteorder(">")).tobytes()
    return header.encode().ljust(2880) + data + bytes(-len(data) % 2880)


def psd(pixels, icc=b"", exif=b""):
    blocks = b"".join(
        b"8BIM" + number.to_bytes(2) + b"\0\0" + len(data).to_bytes(4) + data + bytes(len(data) % 2)
        for number, data in {1039: icc, 1058: exif}.items()
        if data
    )
    height, width, count = pixels.shape
    header = count.to_bytes(2) + height.to_bytes(4) + width.to_bytes(4)
    header += (8 * pixels.itemsize).to_bytes(2) + (3).to_bytes(2)
    planes = pixels.transpose(2, 0, 1).astype(pixels.dtype.newbyteorder(">")).tobytes()
    return (
        b"8BPS\0\1"
        + bytes(6)
        + header
        + bytes(4)
        + len(blocks).to_bytes(4)
        + blocks
        + bytes(6)
        + planes
    )
