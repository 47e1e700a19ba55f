"""OpenEXR, Radiance, PFM and SGI, and what other formats need of OpenImageIO."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import OpenImageIO as oiio  # noqa: N813

from aurora.base.errors import AuroraError
from aurora.base.start_up import collect_garbage_on_exit
from aurora.images.formats import Format
from aurora.images.metadata import LINEAR, REC709, Metadata
from aurora.images.page import Change, Contents, Page, check_size, colour_space_error

#: What the library calls each format.
PLUGINS = {
    "OpenEXR": "openexr",
    "Radiance": "hdr",
    "PFM": "pnm",
    "SGI": "sgi",
    "Netpbm": "pnm",
    "PSD": "psd",
    "JPEG XL": "jpegxl",
}
TYPES = {"uint8": "uint8", "uint16": "uint16", "half": "float16", "float": "float32"}
LOSSLESS_EXR = ("none", "rle", "zip", "zips", "piz")
#: A Radiance header's last line: the direction and the length of each axis.
AXES = re.compile(rb"\n([+-][XY]) \d+ ([+-][XY]) \d+\n")

# Aurora words its own errors, and has its own limit, which it checks before any pixel is read.
oiio.attribute("oiio:print_uncaught_errors", 0)
oiio.attribute("limits:imagesize_MB", 0)
collect_garbage_on_exit()  # or it would list its own objects as leaks


def read(path: Path, kind: Format, resources: ExitStack) -> Contents:
    reader = opened(path, kind, resources)
    spec = reader.spec()
    if spec.deep or reader.seek_subimage(1, 0):
        raise AuroraError("it is a deep or multi-part EXR; save its picture as a plain one")
    page = page_of(reader)
    return Contents(
        [page],
        Metadata(cicp=(REC709, LINEAR) if page.dtype.kind == "f" else None),
        partial(_rewrite, path, spec, kind),
        attached=["its further layers"] * (spec.nchannels > page.channels + page.alpha),
    )


def opened(path: Path, kind: Format, resources: ExitStack) -> oiio.ImageInput:
    wishes = oiio.ImageSpec()
    wishes["oiio:UnassociatedAlpha"] = 1
    # The library goes by a file's suffix, and takes no name that is not UTF-8.
    link = Path(resources.enter_context(TemporaryDirectory()), "picture" + kind.suffix)
    link.symlink_to(path.absolute())
    reader = oiio.ImageInput.open(str(link), wishes)
    if not reader:
        error = oiio.geterror()
        if size := re.search(r"(\d+)x(\d+)", error):
            check_size(int(size[1]), int(size[2]))
        raise ValueError(error)
    resources.callback(reader.close)
    if reader.format_name() != PLUGINS[kind.name]:
        raise ValueError(reader.format_name())
    return reader


def page_of(reader: oiio.ImageInput) -> Page:
    """Only the picture counts as channels. A render's depth, normals and so on are carried."""
    spec = reader.spec()
    check_size(spec.width, spec.height, spec.nchannels)
    if icc_of(spec)[16:20] == b"CMYK":
        raise colour_space_error("CMYK")
    if not {str(spec.format), *map(str, spec.channelformats)} <= TYPES.keys():
        raise AuroraError("it has a channel of 32-bit integers; save its picture without that")
    names = [name.rpartition(".")[2] for name in spec.channelnames]
    if reader.format_name() != "openexr" and len(names) == 2:  # The library calls these R and G.
        names = ["Y", "A"]
    is_rgb = names[:3] == ["R", "G", "B"]
    if not is_rgb and names[1:2] not in ([], ["A"]) and names[0] != "Y":
        raise AuroraError(f"it begins with the channel {spec.channelnames[0]}; save it as RGB or Y")
    channels = 3 if is_rgb else 1
    alpha = names[channels : channels + 1] == ["A"]

    def decode() -> np.ndarray:
        pixels = reader.read_image(0, 0, 0, spec.nchannels, spec.format)
        if pixels is None:
            raise ValueError(reader.geterror())
        return pixels

    return Page(
        spec.width,
        spec.height,
        channels,
        np.dtype(TYPES[str(spec.format)]),
        "rgb" if is_rgb else "grey",
        decode,
        alpha=alpha,
        premultiplied=alpha and reader.format_name() == "openexr",
        orientation=spec.get_int_attribute("Orientation", 1),
    )


def icc_of(spec: oiio.ImageSpec) -> bytes:
    return np.asarray(spec["ICCProfile"]).tobytes() if "ICCProfile" in spec else b""


def spec_for(pixels: np.ndarray, icc: bytes) -> oiio.ImageSpec:
    height, width, count = pixels.shape
    [name] = (name for name, dtype in TYPES.items() if dtype == pixels.dtype)
    spec = oiio.ImageSpec(width, height, count, name)
    if icc:
        spec.attribute("ICCProfile", f"uint8[{len(icc)}]", np.frombuffer(icc, np.uint8))
    return spec


def encode(pixels: np.ndarray, spec: oiio.ImageSpec, suffix: str) -> bytes:
    """The library writes only to a file, whose suffix decides the format."""
    spec["oiio:UnassociatedAlpha"] = 1
    with TemporaryDirectory() as folder:
        path = Path(folder, "picture" + suffix)
        writer = oiio.ImageOutput.create(path.name)
        assert writer, suffix
        is_open = writer.open(str(path), spec)
        if not (is_open and writer.write_image(np.ascontiguousarray(pixels)) and writer.close()):
            raise RuntimeError(writer.geterror())
        return path.read_bytes()


def _rewrite(
    source: Path,
    spec: oiio.ImageSpec,
    kind: Format,
    pages: Iterator[np.ndarray],
    target: Path,
    change: Change,
) -> None:
    [stored] = pages
    for measure in ("x", "y", "width", "height"):
        for name in (measure, f"full_{measure}"):
            setattr(spec, name, getattr(spec, name) * change.scale)
    spec.tile_width = spec.tile_height = 0
    spec.erase_attribute("textureformat|openexr:(levelmode|chunkCount|lineOrder)")
    if spec.get_string_attribute("compression", "none") not in LOSSLESS_EXR:
        spec["compression"] = "zip"
    data = encode(stored, spec, kind.suffix)
    # The library reads axes in any direction, but writes only the usual ones.
    if kind.name == "Radiance" and (axes := AXES.search(source.read_bytes())):
        data = AXES.sub(b"\n%b %d %b %d\n" % (axes[1], spec.height, axes[2], spec.width), data, 1)
    target.write_bytes(data)
