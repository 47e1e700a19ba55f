"""One directory of a TIFF file: what its samples are, and reading them by tifffile."""

import mmap
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, lru_cache
from math import prod
from typing import Any

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TIFF, TiffPage

from aurora.base.errors import AuroraError
from aurora.images.formats.tiff_segments import check_segments
from aurora.images.page import Space, check_size, colour_space_error

SPACES: dict[int, Space] = {
    **dict.fromkeys([PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.PALETTE], "grey"),
    **dict.fromkeys([PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR], "rgb"),
    PHOTOMETRIC.SEPARATED: "cmyk",
}
FEWEST_SAMPLES = {"grey": 1, "rgb": 3, "cmyk": 4}
#: Tags that describe how the pixels are stored.
LAYOUT_TAGS = {
    *(256, 257, 258, 259, 262, 266, 277, 284, 317, 320, 338, 339, 32997, 32998),  # samples
    *(273, 278, 279, 288, 289, 322, 323, 324, 325),  # strips and tiles
    *(292, 293, 347, *range(512, 522), 529, 530, 531, 532, 50674),  # fax, JPEG, YCbCr and LERC
}
SUB_IFDS = 330
ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
#: From one entry of a microscope's colour table to the next, on average, out of 65,535.
SMOOTH_STEP = 1500


class Directory:
    def __init__(self, page: Any, index: int) -> None:
        self.page, self.index = page, index
        self.header: TiffPage = page.keyframe
        header = self.header
        check_size(
            header.imagewidth, header.imagelength * header.imagedepth, header.samplesperpixel
        )
        _check_tags(header)
        _check_readable(header)
        ends = [
            start + count
            for start, count in zip(page.dataoffsets, page.databytecounts, strict=True)
        ]
        if max(ends) > page.parent.filehandle.size or len(ends) < prod(header.chunked):
            raise EOFError("some strips or tiles are missing")
        #: RGB565 has a number for each sample, and tifffile makes bytes of them.
        self.bits: int = header.bitspersample if isinstance(header.bitspersample, int) else 8
        #: Set if the tags say RGBA, but the samples are four independent measurements.
        self.is_multichannel = False
        self._is_checked = False

    @cached_property
    def level_sizes(self) -> dict[int, tuple[int, int]]:
        """The height and width of each pyramid level, by its index in the SubIFDs tag."""
        header, sizes = self.header, {}
        if not header.subifds or header.imagedepth > 1:
            return {}
        expected = header.samplesperpixel, header.dtype, 1
        with suppress(Exception):  # A damaged level is dropped, and reported as lost.
            for index, offset in enumerate(self.page.subifds):
                header.parent.filehandle.seek(offset)
                level = TiffPage(header.parent, (self.index, index))
                size = level.imagelength, level.imagewidth
                is_smaller = 0 < size[0] <= header.imagelength and 0 < size[1] <= header.imagewidth
                is_alike = (level.samplesperpixel, level.dtype, level.imagedepth) == expected
                if level.is_reduced and not level.is_mask and is_smaller and is_alike:
                    sizes[index] = size
        return sizes

    @cached_property
    def palette(self) -> np.ndarray | None:
        """The colours, unless they only tint a measurement, which is then denoised itself."""
        if self.header.photometric != PHOTOMETRIC.PALETTE:
            return None
        table = np.asarray(self.header.colormap).T
        is_scientific = self.page.parent.is_imagej or self.page.parent.is_ome
        is_smooth = np.abs(np.diff(table.astype(int), axis=0)).mean() < SMOOTH_STEP
        if self.bits > 8 or (is_scientific and is_smooth and self.bits == 8):
            return None
        table = (table >> 8 if table.max() > 255 else table).astype(np.uint8)
        return table[:, :1] if (table == table[:, :1]).all() else table

    @property
    def is_expanded(self) -> bool:
        """Whether its bands are other numbers than the file holds."""
        is_ycc = self.header.photometric == PHOTOMETRIC.YCBCR
        return self.palette is not None or self.bits < 8 or is_ycc

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.uint8 if self.is_expanded else np.dtype(self.header.dtype).name)

    @property
    def packed_bits(self) -> int | None:
        is_packed = self.dtype.kind == "u" and 8 < self.bits < 8 * self.dtype.itemsize
        return self.bits if is_packed else None

    @property
    def bands(self) -> int:
        return self.header.samplesperpixel + (
            0 if self.palette is None else self.palette.shape[1] - 1
        )

    @property
    def alpha(self) -> int | None:
        """The band that the file calls alpha."""
        extras = () if self.is_multichannel else self.header.extrasamples
        first = self.bands - len(extras)
        found = (first + n for n, role in enumerate(extras) if role in ALPHAS and first + n > 0)
        return next(found, None)

    @property
    def order(self) -> list[int]:
        """The bands, with alpha last."""
        return sorted(range(self.bands), key=lambda band: band == self.alpha)

    @property
    def space(self) -> Space:
        return "grey" if self.is_multichannel else self.tagged_space

    @property
    def tagged_space(self) -> Space:
        is_coloured = self.palette is not None and self.palette.shape[1] == 3
        space = "rgb" if is_coloured else SPACES[self.header.photometric]
        # Zeiss calls any channels RGB.
        is_short = self.bands - (self.alpha is not None) < FEWEST_SAMPLES[space]
        return "grey" if is_short or self.page.parent.is_lsm else space

    def read(self, layer: int, volume: Callable[["Directory"], np.ndarray]) -> np.ndarray:
        """H×W×B, with alpha last."""
        header, file = self.header, self.page.parent
        if _needs_libtiff(header):
            whole = self._read_whole_jpeg()
            return self._read_by_libtiff() if whole is None else whole
        if not self._is_checked:
            check_segments(self.page)
            self._is_checked = True
        if header.imagedepth > 1:
            planes = volume(self)[:, layer].copy()
        elif layer:
            file.filehandle.seek(self.start_of(layer))
            stored_type = np.dtype(header.dtype).newbyteorder(file.byteorder)
            planes = file.filehandle.read_array(stored_type, header.size).reshape(header.shaped)[
                :, 0
            ]
        else:
            planes = self.page.asarray(squeeze=False)[:, 0]
        samples = planes.transpose(1, 2, 0, 3).reshape(header.imagelength, header.imagewidth, -1)
        if self.bits < 8:
            full = np.rint(np.linspace(0, 255, 2**self.bits)).astype(np.uint8)
            indices, samples = samples.astype(np.uint8), full[samples.astype(np.uint8)]
        else:
            indices = samples
        if self.palette is not None:
            samples = np.dstack([self.palette[indices[..., 0]], samples[..., 1:]])
        return samples if self.alpha in (None, self.bands - 1) else samples[..., self.order]

    def start_of(self, layer: int) -> int:
        return self.page.dataoffsets[0] + layer * self.header.nbytes

    def _read_whole_jpeg(self) -> np.ndarray | None:
        """Old-style JPEG often holds a plain JPEG. libtiff would enlarge its colour in steps."""
        header, file = self.header, self.page.parent.filehandle
        start, length = (int(np.max(header.tags.valueof(code, 0))) for code in (513, 514))
        if start + length < self.page.dataoffsets[-1] + self.page.databytecounts[-1]:
            return None
        file.seek(start)
        with suppress(ValueError, imagecodecs.Jpeg8Error):  # It is of another size, or in pieces.
            stored = np.empty((header.imagelength, header.imagewidth, self.bands), np.uint8)
            imagecodecs.jpeg8_decode(file.read(length), out=stored)
            return stored
        return None

    def _read_by_libtiff(self) -> np.ndarray:
        with mmap.mmap(self.page.parent.filehandle.fileno(), 0, access=mmap.ACCESS_READ) as data:
            rgba = imagecodecs.tiff_decode(data, self.index, asrgb=True)
        # It mirrors the picture as the orientation says, but does not turn it.
        flip = (self.header.tags.valueof("Orientation", 1) - 1) % 4
        return rgba[:: -1 if flip > 1 else 1, :: -1 if flip in (1, 2) else 1, : self.bands]


def volume_reader() -> Callable[[Directory], np.ndarray]:
    """A volume is decoded whole, so the last one is kept for its other planes."""
    return lru_cache(maxsize=1)(lambda directory: directory.page.asarray(squeeze=False))


def _needs_libtiff(header: TiffPage) -> bool:
    """tifffile leaves YCbCr as it is unless a codec converts it, and fails on most old JPEG."""
    is_converted = header.compression in TIFF.IMAGE_COMPRESSIONS and header.planarconfig == 1
    is_ycc = header.photometric == PHOTOMETRIC.YCBCR
    return header.compression == COMPRESSION.OJPEG or (is_ycc and not is_converted)


def _check_tags(header: TiffPage) -> None:
    """tifffile takes the default for a tag that it cannot read, and so would decode nonsense."""
    layout, file = header.parent.tiff, header.parent.filehandle
    file.seek(header.offset)
    [count] = struct.unpack(layout.tagnoformat, file.read(layout.tagnosize))
    entries = np.frombuffer(file.read(count * layout.tagsize), layout.byteorder + "u2")
    codes = entries[:: layout.tagsize // 2].tolist()
    if any(code in LAYOUT_TAGS and code not in header.tags for code in codes):
        raise ValueError("a tag of its layout is damaged")


def _check_readable(header: TiffPage) -> None:
    if header.photometric not in SPACES:
        raise colour_space_error(PHOTOMETRIC(header.photometric).name)
    if header.dtype is None or header.dtype.kind not in "buif":
        what = header.dtype or f"of {header.bitspersample} bits in format {header.sampleformat}"
        raise AuroraError(f"its samples are {what}; save it with integers or floats")
    if header.compression != COMPRESSION.NONE and header.compression not in TIFF.DECOMPRESSORS:
        name = getattr(header.compression, "name", header.compression)
        raise AuroraError(f"its compression is {name}; save it with LZW, Deflate or none")
