"""JPEG XL. OpenImageIO codes the pixels, upright, with their profile; EXIF and XMP are boxes."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import imagecodecs

from aurora.images.formats import Format, oiio
from aurora.images.formats.boxes import boxes_of, joined
from aurora.images.metadata import Metadata, signature_in
from aurora.images.page import Contents, Plain, animation_error, check_size

BARE = b"\xff\x0a"
OPENING = [(b"JXL ", b"\r\n\x87\n"), (b"ftyp", b"jxl \0\0\0\0jxl ")]
#: OpenImageIO does not know a file that is shorter.
SHORTEST = 128
#: Widths that a header can give as a multiple of the height.
RATIOS = [(1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1)]
EFFORT = 3


def read(path: Path, kind: Format, resources: ExitStack) -> Contents:
    data = path.read_bytes()
    boxes: dict[bytes, bytes] = {}
    for name, content in [(b"jxlc", data)] if data.startswith(BARE) else boxes_of(data):
        if name == b"brob" and content[:4] in (b"Exif", b"xml "):
            name, content = content[:4], bytes(imagecodecs.brotli_decode(content[4:]))
        boxes.setdefault(name, content)
    _check_header(boxes.get(b"jxlc") or boxes[b"jxlp"][4:])
    if len(data) < SHORTEST:
        imagecodecs.jpegxl_decode(data)  # Or the padding could stand in for a lost end.
        path = Path(resources.enter_context(TemporaryDirectory()), "padded.jxl")
        path.write_bytes(data.ljust(SHORTEST, b"\0"))
    reader = oiio.opened(path, kind, resources)
    exif = boxes.get(b"Exif", b"")
    exif = exif[4 + int.from_bytes(exif[:4]) :]
    return Contents(
        [oiio.page_of(reader)],
        Metadata.of(oiio.icc_of(reader.spec()), exif, boxes.get(b"xml ")),
        lost=["its HDR gain map"] * (b"jhgm" in boxes) + signature_in(data),
    )


def write(pages: Iterator[Plain], target: Path, metadata: Metadata, quality: int | None) -> None:
    [page] = pages
    # The library cannot write grey with alpha.
    pixels = page.pixels[..., [0, 0, 0, 1]] if page.pixels.shape[2] == 2 else page.pixels
    spec = oiio.spec_for(pixels, metadata.profile(grey=pixels.shape[2] == 1))
    spec["compression"], spec["jpegxl:effort"] = f"jpegxl:{quality or 100}", EFFORT
    data = oiio.encode(pixels, spec, ".jxl")
    added = [(b"Exif", metadata.exif and bytes(4) + metadata.exif), (b"xml ", metadata.xmp)]
    if added := [box for box in added if box[1]]:
        boxes = [*OPENING, (b"jxlc", data)] if data.startswith(BARE) else boxes_of(data)
        data = joined([*boxes[:-1], *added, boxes[-1]])
    target.write_bytes(data)


def _check_header(stream: bytes) -> None:
    """The library decodes all as it opens a file, and takes one frame of many without a word."""
    bits = int.from_bytes(stream[len(BARE) : 32], "little")

    def take(count: int) -> int:
        nonlocal bits
        bits, value = divmod(bits, 2**count)
        return value

    def size() -> tuple[int, int]:
        is_small = take(1)

        def side() -> int:
            return 8 * (take(5) + 1) if is_small else take((9, 13, 18, 30)[take(2)]) + 1

        height, ratio = side(), take(3)
        return height * RATIOS[ratio - 1][0] // RATIOS[ratio - 1][1] if ratio else side(), height

    check_size(*size())
    is_default = take(1)
    if not is_default and take(1):
        take(3)  # The orientation.
        if take(1):  # The size at which to show it.
            size()
        has_preview = take(1)
        if not has_preview and take(1):
            raise animation_error()
