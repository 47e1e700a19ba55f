"""The formats that Aurora knows, and telling which one a file has.

A format's module has `read(path, kind, resources) -> Contents`. If other formats can be converted
to it, it also has `write(pages, target, metadata, quality)`, and a row in `conversion.WRITERS`.
"""

import re
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from aurora.base.errors import AuroraError


@dataclass(frozen=True)
class Format:
    name: str
    suffixes: str
    #: How a file begins. With None, only its suffix tells.
    signature: bytes | None
    module: str
    #: The format of a result, if Aurora cannot write this one well.
    becomes: str | None = None

    @property
    def suffix(self) -> str:
        """The one that a converted file gets."""
        return self.suffixes.split()[0]

    @property
    def code(self) -> Any:
        """Imported on first use, with its library."""
        return import_module(f"{__name__}.{self.module}")


RAW = Format(
    "RAW",
    ".dng .3fr .arw .cr2 .cr3 .crw .dcr .erf .fff .iiq .kdc .mef .mos .mrw .nef .nrw .orf .pef "
    ".raf .raw .rw2 .rwl .sr2 .srf .srw .x3f",
    rb"....ftypcrx |FUJIFILM|II(RO|RS|U\0)|MMOR|\0MRM|FOVb|II....HEAPCCDR|II\*\0....CR\x02",
    "raw",
    becomes="TIFF",
)
TIFF = Format("TIFF", ".tif .tiff .btf .tf8 .lsm .stk", rb"II[*+]\0|MM\0[*+]", "tiff")
ZARR = Format("OME-Zarr", ".zarr", None, "ome_zarr")
FORMATS = [
    Format("PNG", ".png", rb"\x89PNG", "png"),
    Format("JPEG", ".jpg .jpeg .jpe .jfif .mpo", rb"\xff\xd8(?!\xff\xf7)", "jpeg"),
    RAW,
    TIFF,
    ZARR,
    Format("WebP", ".webp", rb"RIFF....WEBP", "webp"),
    Format("AVIF", ".avif", rb"....ftyp(avi[fs]|m[is]f1(....){1,6}avi[fs])", "avif"),
    Format("HEIC", ".heic .heif .hif", rb"....ftyp(he[iv][cxms]|m[is]f1)", "heic", becomes="PNG"),
    Format("JPEG XL", ".jxl", rb"\xff\x0a|\0\0\0\x0cJXL ", "jpeg_xl"),
    Format("JPEG 2000", ".jp2 .j2k .j2c .jpf .jpx", rb"\0\0\0\x0cjP  |\xffO\xffQ", "jpeg_2000"),
    Format("FITS", ".fits .fit .fts", rb"SIMPLE  =", "fits"),
    Format("Netpbm", ".ppm .pgm .pbm .pnm", rb"P[1-6]\s", "netpbm"),
    Format("PFM", ".pfm", rb"P[Ff]\s", "oiio"),
    Format("OpenEXR", ".exr", rb"v/1\x01", "oiio"),
    Format("Radiance", ".hdr .rgbe", rb"#\?(RADIANCE|RGBE)", "oiio"),
    Format("SGI", ".sgi", rb"\x01\xda[\0\x01][\x01\x02]", "oiio"),
    Format("PSD", ".psd .psb", rb"8BPS", "psd", becomes="TIFF"),
    Format("BMP", ".bmp", rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0", "pillow"),
    Format("QOI", ".qoi", rb"qoif", "pillow"),
    Format("TGA", ".tga", None, "pillow"),
    Format("GIF", ".gif", rb"GIF8[79]a", "pillow", becomes="PNG"),
    Format("PCX", ".pcx", rb"\x0a[\0\x02\x03\x05]\x01[\x01\x02\x04\x08]", "pillow", becomes="PNG"),
]
NAMED = {kind.name: kind for kind in FORMATS}

_BIO_FORMATS = "export it as OME-TIFF, with Fiji or Bio-Formats' bfconvert"
_MAGICK = "convert it to TIFF, with ImageMagick for one"
#: Pictures that Aurora does not read, by suffix: what each is, and what to do.
UNREAD = {
    suffix: f"it is {what}, which Aurora does not read; {advice}"
    for suffixes, what, advice in [
        (".czi .zvi", "a Zeiss file", _BIO_FORMATS),
        (".nd2", "a Nikon ND2 file", _BIO_FORMATS),
        (".lif .lof", "a Leica file", _BIO_FORMATS),
        (".oib .oif .oir .vsi", "an Olympus file", _BIO_FORMATS),
        (".ims", "an Imaris file", _BIO_FORMATS),
        (".dm3 .dm4", "a Gatan file", _BIO_FORMATS),
        (".mrc .mrcs", "an MRC file", _BIO_FORMATS),
        (".svs .ndpi .scn .mrxs", "a scanned slide", _BIO_FORMATS),
        (".dcm .dicom", "a DICOM file", _BIO_FORMATS),
        (".nii .nrrd", "a NIfTI or NRRD volume", _BIO_FORMATS),
        (".fz", "a compressed FITS file", "unpack it with funpack"),
        (".xisf", "an XISF file", "save it as FITS or TIFF, with PixInsight or Siril"),
        (".jxr .wdp .hdp", "a JPEG XR file", "convert it to TIFF with JxrDecApp"),
        (".avci .hej2 .bpg .flif", "a picture with a rare compression", _MAGICK),
        (".heics .heifs .avifs .mng", "an animation", "save its frames as separate images"),
        (".jls", "a JPEG-LS file", "convert it to PNG with FFmpeg"),
        (".xcf .kra .ora .afphoto", "an editor's own file", "export it as TIFF or PNG"),
        (".dpx .cin", "a DPX or Cineon frame", _MAGICK),
        (".dds", "a DDS texture", _MAGICK),
        (".ico .icns", "an icon", _MAGICK),
        (".pam .phm", "a PAM or PHM file", _MAGICK),
        (
            ".ras .xbm .xpm .pict .pct .pcd .pxr .sct .iff .lbm .jng .wbmp",
            "a picture in an old format",
            _MAGICK,
        ),
    ]
    for suffix in suffixes.split()
}
_BY_SUFFIX = {suffix: kind for kind in FORMATS for suffix in kind.suffixes.split()}
SUFFIXES = {*_BY_SUFFIX, *UNREAD}


def is_zarr(path: Path) -> bool:
    return path.suffix.lower() == ZARR.suffix and path.is_dir()


def format_of(path: Path) -> Format:
    """By the way that the file begins, since its extension may be wrong."""
    if is_zarr(path):
        return ZARR
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError as error:
        raise AuroraError(error.strerror) from error
    if not start:
        raise AuroraError("it is empty")
    suffix = path.suffix.lower()
    named = _BY_SUFFIX.get(suffix)
    found = next((k for k in FORMATS if k.signature and re.match(k.signature, start, re.S)), None)
    if suffix in UNREAD and found in (None, TIFF):
        raise AuroraError(UNREAD[suffix])
    if named is RAW and found in (None, TIFF):
        return RAW
    if found is TIFF and TIFF.code.is_raw(path):
        return RAW
    if named and not found and named.signature is None and named is not ZARR:
        return named
    if not found:
        what = f"{named.name} or any other format" if named else "any format"
        raise AuroraError(f"its content is not of {what} that Aurora reads; save it as PNG or TIFF")
    return found
