"""What goes with the pixels from one format to another: the colour profile, EXIF and XMP."""

import io
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import BinaryIO, Self

import imagecodecs
import numpy as np
from PIL import Image, ImageCms
from PIL.ExifTags import IFD, Base

from aurora.base.errors import AuroraError
from aurora.images.tone import linear_of_srgb

EXIF_PREFIX = b"Exif\0\0"
SIGNATURE = "its content credentials (C2PA), which the change makes false"
#: Codes of ITU-T H.273, which video and the formats that come from it have in place of a profile.
REC709, LINEAR, SRGB, PQ, HLG = 1, 8, 13, 16, 18
PRIMARIES = {
    REC709: (0.64, 0.33, 0.3, 0.6, 0.15, 0.06),
    9: (0.708, 0.292, 0.17, 0.797, 0.131, 0.046),
    12: (0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
}
D65 = (0.3127, 0.329)
#: The tags of a TIFF directory that tell of the photograph, and not of how it is stored.
DESCRIPTIVE_TAGS = {
    *(Base.ImageDescription, Base.Make, Base.Model, Base.Software, Base.DateTime, Base.Artist),
    *(Base.Copyright, Base.XResolution, Base.YResolution, Base.ResolutionUnit),
}
#: XMP properties that announce a gain map or a video.
ANNOUNCEMENTS = (
    rb"G?Container:Directory|hdrgm:\w+|HDRGainMap:\w+|G?Camera:(?:MotionPhoto|MicroVideo)\w*"
)

# Sound or not, EXIF is only copied.
warnings.filterwarnings("ignore", category=UserWarning, module="PIL.TiffImagePlugin")


@dataclass(frozen=True)
class Metadata:
    icc: bytes = b""
    #: From its TIFF header on.
    exif: bytes = b""
    xmp: bytes = b""
    #: The primaries and the transfer function, if there is no profile and they are not sRGB's.
    cicp: tuple[int, int] | None = None

    @classmethod
    def of(
        cls,
        icc: bytes | None = None,
        exif: bytes | None = None,
        xmp: bytes | None = None,
        cicp: tuple[int, int] | None = None,
    ) -> Self:
        """From whatever a library gives."""
        primaries, transfer = cicp or (REC709, SRGB)
        primaries = primaries if primaries in PRIMARIES else REC709
        # Viewers show all the usual curves of video as they show sRGB's.
        cicp = primaries, transfer if transfer in (LINEAR, PQ, HLG) else SRGB
        is_said = not icc and cicp != (REC709, SRGB)
        exif = bytes(exif or b"").removeprefix(EXIF_PREFIX)
        return cls(bytes(icc or b""), exif, bytes(xmp or b""), cicp if is_said else None)

    @property
    def transfer(self) -> int | None:
        return self.cicp[1] if self.cicp else None

    @property
    def is_linear(self) -> bool:
        return _is_linear(self.icc) if self.icc else self.transfer == LINEAR

    def profile(self, grey: bool = False) -> bytes:
        """An ICC profile for a format that has no other way to say what its colours are."""
        if not self.cicp:
            return self.icc if (self.icc[16:20] == b"GRAY") == grey else b""
        if self.transfer in (PQ, HLG):
            raise AuroraError("its colours are HDR (PQ or HLG); choose --format png or avif")
        linear = self.transfer == LINEAR
        profile = imagecodecs.cms_profile(
            "gray" if grey else "rgb",
            whitepoint=D65,
            primaries=None if grey else PRIMARIES[self.cicp[0]],
            gamma=1.0 if linear else None,
            transferfunction=None
            if linear
            else linear_of_srgb(np.linspace(0, 1, 1024, dtype="f4")),
        )
        return dateless(profile)

    def capture(self) -> tuple[str, str]:
        """The time and the camera, or "" for both. So also if EXIF is damaged."""
        with suppress(Exception):
            exif = Image.Exif()
            exif.load(self.exif)
            tags = {**exif, **exif.get_ifd(IFD.Exif)}
            wanted = Base.DateTimeOriginal, Base.Make, Base.Model, Base.BodySerialNumber
            taken, *camera = (str(tags.get(tag, "")).partition("\0")[0] for tag in wanted)
            if taken:
                return taken, " ".join(camera)
        return "", ""

    def unsigned(self) -> Self:
        return replace(self, xmp=_without(rb"dcterms:provenance", self.xmp))

    def alone_and_upright(self) -> Self:
        """For a file whose pixels are stored upright, and to which nothing is attached."""
        xmp = _without(ANNOUNCEMENTS + rb"|tiff:Orientation", self.xmp)
        return replace(self, exif=_upright(self.exif), xmp=xmp).unsigned()


def signature_in(data: bytes) -> list[str]:
    """Names the signature if `data` has one: a JUMBF box of the type c2pa."""
    return [SIGNATURE] if b"jumdc2pa" in data else []


def dateless(profile: bytes) -> bytes:
    """A profile that was just made, with a fixed date, so that equal runs give equal files."""
    return profile[:24] + struct.pack(">6H", 2000, 1, 1, 0, 0, 0) + profile[36:]


def exif_of_tiff(file: BinaryIO) -> Image.Exif:
    """The descriptive part of a file that is laid out as a TIFF, as far as it can be read."""
    old, new = Image.Exif(), Image.Exif()
    with suppress(Exception):
        file.seek(0)
        head = file.read(16)
        old.endian, old.bigtiff = {b"II": "<", b"MM": ">"}[head[:2]], b"+" in head[2:4]
        [start] = struct.unpack_from(old.endian + ("8xQ" if old.bigtiff else "4xL"), head)
        old.load_from_fp(file, start)
        new.update({tag: old[tag] for tag in DESCRIPTIVE_TAGS if tag in old})
        for directory in (IFD.Exif, IFD.GPSInfo):
            # These two point at other places in the old file.
            moved = IFD.MakerNote, IFD.Interop
            if tags := {k: v for k, v in old.get_ifd(directory).items() if k not in moved}:
                new[directory] = tags
    return new


def exif_bytes(exif: Image.Exif) -> bytes:
    with suppress(Exception):
        return exif.tobytes() if exif else b""
    return b""


def tiff_fields(tiff: bytes | bytearray, tag: int) -> Iterator[tuple[str, int]]:
    """`struct`'s byte order, and where `tag` stands in the first directory, to be changed there."""
    order = "<" if tiff.startswith(b"II") else ">"
    [start] = struct.unpack_from(order + "L", tiff, 4)
    [count] = struct.unpack_from(order + "H", tiff, start)
    for field in range(start + 2, start + 2 + 12 * count, 12):
        if struct.unpack_from(order + "H", tiff, field)[0] == tag:
            yield order, field


def _upright(exif: bytes) -> bytes:
    """Changed in place, since to move anything would break the maker's notes."""
    changed = bytearray(exif)
    with suppress(struct.error):
        for order, field in tiff_fields(exif, Base.Orientation):
            struct.pack_into(order + "HLHH", changed, field + 2, 3, 1, 1, 0)
    return bytes(changed)


def _without(names: bytes, xmp: bytes) -> bytes:
    """A property is an element or an attribute."""
    pattern = rb"""<(%b)\b[^<>]*(?:/>|>.*?(?:</\1>|\Z))|\s(?:%b)=(?:"[^"]*"|'[^']*')"""
    return re.sub(pattern % (names, names), b"", xmp, flags=re.DOTALL)


@lru_cache(maxsize=16)
def _is_linear(icc: bytes) -> bool:
    """Whether a quarter of white is shown as sRGB shows a quarter of the light, 137."""
    quarter = Image.new("L", (1, 1), 64).convert("L" if icc[16:20] == b"GRAY" else "RGB")
    try:
        shown = ImageCms.profileToProfile(
            quarter,
            ImageCms.ImageCmsProfile(io.BytesIO(icc)),
            ImageCms.createProfile("sRGB"),
            outputMode="RGB",
            flags=ImageCms.Flags.NOOPTIMIZE,
        )
    except (ImageCms.PyCMSError, OSError):
        return False
    return abs(int(np.asarray(shown)[0, 0, 1]) - 137) < 6
