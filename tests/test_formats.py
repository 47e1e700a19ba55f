"""The formats of phones, cameras, renderers and telescopes, against other programs' readers."""

import io
import json
import re
import struct
import subprocess
import sys

import imagecodecs
import numpy as np
import OpenEXR
import OpenImageIO
import pillow_heif
import pytest
import tifffile
from picture_files import (
    P3,
    XMP,
    by_pillow,
    by_tifffile,
    camera_exif,
    dng,
    enlarge,
    exposed,
    fits_unit,
    parts_of,
    psd,
    rewritten,
    saved,
    scene,
    tags_of,
    tool,
    transform_encoded,
    upside_down,
)
from PIL import Image, ImageCms, ImageOps

from aurora.base.errors import AuroraError
from aurora.images.codec import encode_png, open_image, read_pixels
from aurora.images.formats import FORMATS, format_of
from aurora.images.rewriting import Output
from aurora.scores.metrics import psnr

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def exr(channels, **header):
    file = io.BytesIO()
    OpenEXR.File({"type": OpenEXR.scanlineimage} | header, dict(channels)).write(file)
    return file.getvalue()


def exr_channels(data):
    file = OpenEXR.File(io.BytesIO(data), separate_channels=True)
    return {name: channel.pixels for name, channel in file.channels().items()}


def from_pillow(data):
    return np.atleast_3d(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))


def netpbm(pixels, top):
    height, width, count = pixels.shape
    header = f"P{5 if count == 1 else 6}\n# a remark\n{width} {height}\n{top}\n"
    return header.encode() + pixels.astype(pixels.dtype.newbyteorder(">")).tobytes()


def pfm(pixels):
    header = f"P{'f' if pixels.shape[2] == 1 else 'F'}\n64 48\n-1.0\n"
    return header.encode() + pixels[::-1].astype("<f4").tobytes()


def tail(data, like, order):
    return np.frombuffer(data[-like.nbytes :], like.dtype.newbyteorder(order)).reshape(like.shape)


def heic(pixels, **metadata):
    mode = "RGBA"[: pixels.shape[2]] + ";16" * (pixels.itemsize - 1)
    options = {"quality": 95, "chroma": 444, "enc_params": {"preset": "ultrafast"}}
    pillow_heif.encode(
        mode, pixels.shape[1::-1], pixels.tobytes(), file := io.BytesIO(), **options, **metadata
    )
    return file.getvalue()


def from_heif_convert(path):
    tool("heif-convert", path, path.with_name("theirs.png"))
    return np.atleast_3d(imagecodecs.png_decode(path.with_name("theirs.png").read_bytes()))


TWELVE = scene(3, np.uint16) >> 4
LIGHT = scene(3, np.float32) ** 2 * 20
#: The pixels, a writer of them, and a reader of the result, which is not the one that Aurora uses.
LOSSLESS = {
    **{
        f"{kind}-{bands}": (scene(bands), lambda pixels, kind=kind: by_pillow(pixels, kind), reader)
        for kind, counts, reader in [
            ("BMP", (1, 3), imagecodecs.bmp_decode),
            ("PPM", (1, 3), from_pillow),
            ("SGI", (1, 3, 4), from_pillow),
            ("QOI", (3, 4), from_pillow),
            ("PCX", (1, 3), imagecodecs.png_decode),
            ("GIF", (1,), from_pillow),
            ("JPEG2000", (1, 2, 3, 4), from_pillow),
        ]
        for bands in counts
    },
    "BMP-4": (scene(4), imagecodecs.bmp_encode, from_pillow),
    "PPM-12-bit": (
        TWELVE,
        lambda pixels: netpbm(pixels, 4095),
        lambda data: tail(data, TWELVE, ">"),
    ),
    "PGM-to-5000": (
        TWELVE[..., :1],
        lambda pixels: netpbm(pixels, 5000),
        lambda data: tail(data, TWELVE[..., :1], ">"),
    ),
    "PSD-16-bit": (scene(3, np.uint16), psd, lambda data: tifffile.imread(io.BytesIO(data))),
    "JPEG2000-12-bit": (
        TWELVE,
        lambda pixels: imagecodecs.jpeg2k_encode(pixels, bitspersample=12),
        imagecodecs.jpeg2k_decode,
    ),
    "J2K-signed": (
        TWELVE[..., :1].astype(np.int16) - 2000,
        lambda pixels: imagecodecs.jpeg2k_encode(pixels, codecformat="j2k"),
        imagecodecs.jpeg2k_decode,
    ),
    **{
        f"JXL-{bands}-{dtype}": (
            scene(bands, dtype),
            lambda pixels: imagecodecs.jpegxl_encode(pixels.squeeze(), lossless=True, effort=1),
            imagecodecs.jpegxl_decode,
        )
        for bands, dtype in [(1, "u1"), (3, "u1"), (4, "u1"), (3, "u2"), (3, "f4")]
    },
    "JXL-tiny": (
        np.full((2, 2, 3), 7, np.uint8),
        imagecodecs.jpegxl_encode,
        imagecodecs.jpegxl_decode,
    ),
    "AVIF-4": (scene(4), imagecodecs.avif_encode, imagecodecs.avif_decode),
    "PFM": (LIGHT, pfm, lambda data: tail(data, LIGHT, "<" if b"-1" in data[:20] else ">")[::-1]),
    "Radiance": (
        imagecodecs.rgbe_decode(imagecodecs.rgbe_encode(LIGHT)),
        imagecodecs.rgbe_encode,
        imagecodecs.rgbe_decode,
    ),
    **{
        f"EXR-{dtype}": (
            LIGHT.astype(dtype),
            lambda pixels: exr({"RGB": pixels}),
            lambda data: np.dstack([exr_channels(data)[name] for name in "RGB"]),
        )
        for dtype in ("f2", "f4")
    },
}


@pytest.mark.parametrize("name", LOSSLESS)
def test_a_lossless_format_comes_back_exactly(name):
    pixels, write, read = LOSSLESS[name]
    result = np.atleast_3d(read(transform_encoded(write(pixels), np.copy)))
    assert result.dtype.name == pixels.dtype.name
    assert np.array_equal(result, pixels)


@pytest.mark.parametrize("name", [name for name in LOSSLESS if not re.search("-(12|to)", name)])
def test_its_pixels_reach_the_network_upright_and_may_grow(tmp_path, name):
    pixels, write, _ = LOSSLESS[name]
    path = saved(tmp_path / "a", write(pixels))
    channels = 1 if pixels.shape[2] < 3 else 3
    new, _ = rewritten(path, enlarge, scale=2, linear=False)
    with open_image(new, linear=False) as file:
        assert np.array_equal(file.read(), enlarge(pixels[..., :channels]))


@pytest.mark.parametrize("bands", [1, 3, 4])
def test_tga_is_known_by_its_suffix(tmp_path, bands):
    new, _ = rewritten(saved(tmp_path / "a.tga", by_pillow(scene(bands), "TGA", rle=True)))
    wishes = OpenImageIO.ImageSpec()
    wishes["oiio:UnassociatedAlpha"] = 1
    assert np.array_equal(
        OpenImageIO.ImageInput.open(str(new), wishes).read_image("uint8"), scene(bands)
    )


@pytest.mark.parametrize("kind", ["JPEG", "TIFF"])
def test_cmyk_stays_cmyk_and_is_scored_as_rgb(tmp_path, kind):
    image = Image.fromarray(scene(4), "CMYK")
    path = saved(tmp_path / "a", by_pillow(image, kind, icc_profile=b"inks" * 40))
    old, new = Image.open(path), Image.open(rewritten(path, upside_down)[0])
    assert (new.mode, new.info["icc_profile"]) == ("CMYK", b"inks" * 40)
    assert psnr(np.array(new), np.array(old)[::-1]) > 44
    assert np.abs(read_pixels(path) - np.array(old.convert("RGB"), int)).max() <= 1
    other, _ = rewritten(path, output=Output("tiff" if kind == "JPEG" else "jpeg"))
    assert psnr(np.array(Image.open(other)), np.array(old)) > 40


def check_description(path, profile=P3):
    assert tags_of(path, "Make", "ISO", "Rating") == ["Canon", "3200", "4"]
    assert tool("exiftool", "-b", "-ICC_Profile", path) == profile


@pytest.mark.parametrize("orientation", [1, 2, 6, 7])
def test_avif_keeps_its_way_up_and_its_description(tmp_path, orientation):
    data = by_pillow(
        scene(), "AVIF", quality=90, icc_profile=P3, exif=camera_exif(orientation), xmp=XMP
    )
    path = saved(tmp_path / "a.avif", data)
    assert psnr(read_pixels(path), from_pillow(data)) > 40
    new, _ = rewritten(path)
    assert psnr(from_pillow(new.read_bytes()), from_pillow(data)) > 44
    check_description(new)


@pytest.mark.parametrize("transfer", [13, 16])
def test_deep_avif_keeps_its_depth_and_its_colour_codes(tmp_path, transfer):
    pixels = scene(3, np.uint16) >> 6
    data = imagecodecs.avif_encode(
        pixels, 90, speed=10, bitspersample=10, primaries=9, transfer=transfer, matrix=9
    )
    new, _ = rewritten(saved(tmp_path / "a.avif", data))
    assert (
        psnr(imagecodecs.avif_decode(new.read_bytes()) << 6, imagecodecs.avif_decode(data) << 6)
        > 44
    )
    if transfer == 16:
        assert tags_of(new, "ColorPrimaries", "TransferCharacteristics") == ["9", "16"]
        assert b"cICP\x09\x10\0\1" in transform_encoded(data, np.copy, Output("png"))
        with pytest.raises(AuroraError, match="would lose HDR colours"):
            transform_encoded(data, np.copy, Output("jpeg"))
    else:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(Image.open(new).info["icc_profile"])).profile
        assert profile.red_colorant[1][:2] == pytest.approx((0.708, 0.292), abs=0.005)


@pytest.mark.parametrize("orientation", [1, 2, 6])
def test_heic_becomes_png_with_its_description(tmp_path, orientation):
    description = {"icc_profile": P3, "exif": camera_exif(orientation).tobytes(), "xmp": XMP}
    made = saved(tmp_path / "made.png", by_pillow(scene(), "PNG", **description))
    path = saved(tmp_path / "a.heic", heic(scene(), **description))
    new, notes = rewritten(path, name="a.png")
    assert notes == ["HEIC is written as 8-bit PNG"]
    assert psnr(from_pillow(new.read_bytes()), from_pillow(made.read_bytes())) > 30
    assert psnr(from_pillow(new.read_bytes()), from_heif_convert(path)) > 44
    check_description(new)
    with open_image(path) as file:
        assert file.capture() == ("2024:05:06 07:08:09", "Canon  ")


@pytest.mark.parametrize(("bands", "dtype"), [(4, np.uint8), (3, np.uint16)])
def test_heic_keeps_alpha_and_depth(tmp_path, bands, dtype):
    path = saved(tmp_path / "a.heic", heic(scene(bands, dtype, noise=0)))
    result = imagecodecs.png_decode(rewritten(path)[0].read_bytes())
    assert (result.dtype, result.shape[2]) == (dtype, bands)
    assert psnr(result, scene(bands, dtype, noise=0)) > 38


def test_a_heic_of_two_views_gives_its_main_one_or_a_tiff_of_both(tmp_path):
    main, other = scene(noise=0), scene(noise=0)[:, ::-1].copy()
    file = pillow_heif.from_bytes("RGB", (64, 48), other.tobytes())
    file.add_frombytes("RGB", (64, 48), main.tobytes())
    file.save(path := tmp_path / "a.heic", quality=95, chroma=444, primary_index=1)
    new, notes = rewritten(path, name="a.png")
    assert psnr(from_pillow(new.read_bytes()), main) > 38
    assert notes[-1] == "the result is without its further pictures, which --format tiff keeps"
    new, notes = rewritten(path, output=Output("tiff"), name="a.tif")
    with tifffile.TiffFile(new) as tiff:
        assert psnr(np.stack([page.asarray() for page in tiff.pages]), np.stack([main, other])) > 38
    assert not notes


@pytest.mark.parametrize(
    "axes", [b"-Y 48 -X 64", b"+Y 48 +X 64", b"+X 48 +Y 64", b"-X 48 -Y 64"], ids=bytes.decode
)
def test_radiance_keeps_the_directions_of_its_axes(tmp_path, axes):
    light, usual = LOSSLESS["Radiance"][0], b"-Y 48 +X 64"
    path = saved(tmp_path / "a.hdr", bytes(imagecodecs.rgbe_encode(light)).replace(usual, axes))
    result = rewritten(path)[0].read_bytes()
    assert axes in result
    assert np.array_equal(imagecodecs.rgbe_decode(result.replace(axes, usual)), light)


@pytest.mark.parametrize("bands", [3, 5])
def test_a_photoshop_file_names_the_channels_that_its_result_lacks(tmp_path, bands):
    path = saved(tmp_path / "a.psd", psd(np.dstack([scene(), scene()])[..., :bands]))
    assert ("further channels" in rewritten(path, name="a.tif")[1][-1]) == (bands > 3)


@pytest.mark.parametrize("distance", [0, 1])
def test_jpeg_xl_keeps_its_way_up_and_its_description(tmp_path, distance):
    made = by_pillow(scene(), "JPEG", quality=99, icc_profile=P3, exif=camera_exif(6), xmp=XMP)
    options = ["-d", distance, "-e", 3, f"--lossless_jpeg={1 - distance}"]
    tool("cjxl", saved(tmp_path / "made.jpg", made), path := tmp_path / "a.jxl", *options)
    new, _ = rewritten(path)

    def shown(path):
        tool("djxl", path, tmp_path / "theirs.png")
        image = Image.open(tmp_path / "theirs.png")
        profile = io.BytesIO(image.info["icc_profile"])
        return np.array(ImageCms.profileToProfile(image, profile, io.BytesIO(P3)))

    assert shown(new).shape == (64, 48, 3)
    assert psnr(shown(new), shown(path)) > 44
    if not distance:  # cjxl carries metadata only when it repacks a JPEG.
        assert tags_of(new, "Make", "ISO", "Rating", "IFD0:Orientation") == [
            "Canon",
            "3200",
            "4",
            "1",
        ]


def test_grey_with_alpha_becomes_rgba_in_jpeg_xl_and_avif():
    for encode, decode in [
        (imagecodecs.jpegxl_encode, imagecodecs.jpegxl_decode),
        (imagecodecs.avif_encode, imagecodecs.avif_decode),
    ]:
        result = decode(transform_encoded(encode(scene(2)), np.copy))
        assert psnr(result, scene(2)[..., [0, 0, 0, 1]]) > 44


@pytest.mark.parametrize("kind", ["JPEG", "AVIF"])
@pytest.mark.parametrize("subsampling", ["4:2:0", "4:4:4"])
@pytest.mark.parametrize("bands", [1, 3])
def test_a_lossy_format_keeps_even_strong_noise(kind, subsampling, bands):
    options = {"subsampling": subsampling} if bands == 3 else {}
    data = by_pillow(scene(bands, noise=0.1), kind, quality=95, **options)
    assert psnr(from_pillow(transform_encoded(data, np.copy))[..., :bands], from_pillow(data)) > 44


def test_bmp_psd_and_jpeg_2000_keep_their_profiles(tmp_path):
    made = saved(tmp_path / "made.png", by_pillow(scene(), "PNG", icc_profile=P3))
    tool("convert", made, tmp_path / "a.bmp")
    saved(tmp_path / "a.psd", psd(scene(), P3, camera_exif().tobytes()[6:]))
    spec = OpenImageIO.ImageSpec(64, 48, 3, "uint8")
    spec.attribute("ICCProfile", f"uint8[{len(P3)}]", np.frombuffer(P3, np.uint8))
    writer = OpenImageIO.ImageOutput.create("jp2")
    writer.open(str(tmp_path / "a.jp2"), spec)
    writer.write_image(scene())
    writer.close()
    for name, result in {"a.bmp": "b.bmp", "a.psd": "b.tif", "a.jp2": "b.jp2"}.items():
        new, _ = rewritten(tmp_path / name, name=result)
        assert np.array_equal(Image.open(new), scene())
        assert tool("exiftool", "-b", "-ICC_Profile", new) == P3
    assert tags_of(tmp_path / "b.tif", "Make", "ISO") == ["Canon", "3200"]


def test_a_renders_other_layers_and_its_header_are_left_alone():
    layers = {"A": np.full((48, 64), 0.5, np.float16), "Z": scene(1, np.float32)[..., 0] * 1e6}
    colours = {name: LIGHT[..., n].astype(np.float16) for n, name in enumerate("RGB")}
    data = exr(colours | layers, compression=OpenEXR.DWAA_COMPRESSION, owner="a studio")
    old, new = exr_channels(data), transform_encoded(data, upside_down, linear=False)
    assert OpenEXR.File(io.BytesIO(new)).header()["owner"] == "a studio"
    for name, pixels in exr_channels(new).items():
        assert pixels.dtype == old[name].dtype
        assert np.array_equal(pixels, old[name] if name in layers else old[name][::-1])


@pytest.mark.parametrize("shape", [(48, 64), (3, 48, 64), (5, 48, 64)])
@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "i4", "f4", "f8"])
def test_fits_changes_only_in_its_picture(tmp_path, shape, dtype):
    planes = np.random.default_rng(0).uniform(0, 250, shape).astype(dtype)

    def file_of(planes, **cards):
        stored = (planes.astype(int) - 32768).astype("i2") if dtype == "u2" else planes
        first = fits_unit(stored, CRVAL1=83.8, BZERO=32768 * (dtype == "u2"), **cards)
        return first + fits_unit(np.eye(8, dtype="i2"), first=False, EXTNAME="'DQ'")

    path = saved(tmp_path / "a.fits", file_of(planes, DATASUM="'123'"))
    upright = planes.reshape(-1, 48, 64)[:, ::-1].transpose(1, 2, 0)
    assert np.array_equal(np.dstack([part.pixels for part in parts_of(path)]), upright)
    assert {part.rgb for part in parts_of(path)} == {shape[0] == 3}
    new, notes = rewritten(path, upside_down)
    assert new.read_bytes()[2880:] == file_of(planes[..., ::-1, :])[2880:]
    assert new.read_bytes()[:2880] == re.sub(b"DATASUM.{73}", b" " * 80, path.read_bytes()[:2880])
    assert "checksums" in notes[0]


@pytest.mark.parametrize("target", ["png", "jpeg", "tiff", "webp", "avif", "jxl"])
@pytest.mark.parametrize("source", ["JPEG", "TIFF"])
def test_a_conversion_keeps_the_way_up_and_the_description(tmp_path, source, target):
    more = {"xmp": XMP} if source == "JPEG" else {}
    exif = camera_exif(6)
    exif.update({700: XMP} if source == "TIFF" else {})
    data = by_pillow(scene(noise=0), source, icc_profile=P3, exif=exif.tobytes(), **more)
    new, _ = rewritten(saved(tmp_path / "a", data), output=Output(target), name=f"b.{target}")
    assert format_of(new) is Output(target).format_for(FORMATS[0])
    if target == "jxl":
        assert np.array_equal(imagecodecs.jpegxl_decode(new.read_bytes()), from_pillow(data))
        assert tags_of(new, "Make", "ISO", "Rating") == ["Canon", "3200", "4"]
    else:
        assert psnr(from_pillow(new.read_bytes()), from_pillow(data)) > 44
        check_description(new)


@pytest.mark.parametrize("target", ["jpeg", "webp", "avif", "jxl"])
def test_quality_makes_a_result_smaller(target):
    data = encode_png(scene(size=(96, 128)))
    usual, small = (transform_encoded(data, np.copy, Output(target, q)) for q in (None, 70))
    assert len(small) < len(usual) / 3


def test_a_format_without_the_type_gets_the_range(tmp_path):
    dim = saved(tmp_path / "dim.tif", by_tifffile(scene(1, np.uint16)[..., 0] // 200 + 100))
    new, [note] = rewritten(dim, output=Output("jpeg"))
    assert np.array(Image.open(new)).max() > 100
    assert re.fullmatch(r"its values from \S+ to \S+ fill 8 bits", note)
    packed = transform_encoded(by_tifffile(TWELVE, bitspersample=12), np.copy, Output("png"))
    assert psnr(imagecodecs.png_decode(packed), scene(3, np.uint16)) > 70
    grey = exr({"Y": np.full((8, 8), 0.216, np.float32)})
    assert from_pillow(transform_encoded(grey, np.copy, Output("webp"))).max() == 128


@pytest.mark.parametrize(
    ("pixels", "target", "scale", "cause"),
    [
        (scene(size=(2, 16_384)), "webp", 1, "16,384 pixels long, and WebP holds 16,383"),
        (scene(size=(2, 40_000)), "jpeg", 2, "80,000 pixels long, and JPEG holds 65,500"),
        (scene(4), "jpeg", 1, "would lose transparency"),
    ],
    ids=["WebP", "JPEG", "alpha"],
)
def test_a_limit_of_the_result_is_met_before_the_work(pixels, target, scale, cause):
    with pytest.raises(AuroraError, match=cause):
        transform_encoded(encode_png(pixels), pytest.fail, Output(target), scale=scale)


def test_films_are_refused(tmp_path):
    frames = {"save_all": True, "append_images": [Image.fromarray(upside_down(scene()))]}
    films = [by_pillow(scene(), kind, **frames) for kind in ("GIF", "AVIF")]
    for data in [*films, imagecodecs.jpegxl_encode(np.stack([scene()] * 2), effort=1)]:
        with pytest.raises(AuroraError, match="animation"):
            transform_encoded(data, np.copy)


def samples():
    """A file of each format, and how to make its header claim 60,000 × 60,000 pixels."""

    def patched(anchor, offset, layout):
        def patch(data):
            start = data.index(anchor) + offset
            return (
                data[:start]
                + struct.pack(layout, 60_000, 60_000)
                + data[start + struct.calcsize(layout) :]
            )

        return patch

    def replaced(old, new):
        return lambda data: data.replace(old, new)

    def made(name):
        return bytes(LOSSLESS[name][1](LOSSLESS[name][0]))

    def wide_dng(data):
        with tifffile.TiffFile(file := io.BytesIO(data)) as tiff:
            for tag in (256, 257):
                tiff.pages.first.tags[tag].overwrite(60_000)
        return file.getvalue()

    huge_jxl = b"\xff\x0a" + (2 << 1 | 59_999 << 3 | 1 << 21).to_bytes(3, "little")
    return {
        "avif": (made("AVIF-4"), patched(b"ispe", 8, ">LL")),
        "heic": (heic(scene()), patched(b"ispe", 8, ">LL")),
        "jxl": (made("JXL-3-u1"), lambda data: huge_jxl + data[5:]),
        "jp2": (made("JPEG2000-3"), patched(b"\xffO\xffQ", 8, ">LL")),
        "bmp": (made("BMP-3"), patched(b"BM", 18, "<LL")),
        "gif": (made("GIF-1"), patched(b"GIF", 6, "<HH")),
        "qoi": (made("QOI-3"), patched(b"qoif", 4, ">LL")),
        "pcx": (made("PCX-1"), patched(b"\x0a", 8, "<HH")),
        "tga": (by_pillow(scene(), "TGA"), patched(b"", 12, "<HH")),
        "sgi": (made("SGI-3"), patched(b"", 6, ">HH")),
        "psd": (made("PSD-16-bit"), patched(b"8BPS", 14, ">LL")),
        "ppm": (made("PPM-3"), replaced(b"64 48", b"60000 60000")),
        "pfm": (made("PFM"), replaced(b"64 48", b"60000 60000")),
        "hdr": (made("Radiance"), replaced(b"48 +X 64", b"60000 +X 60000")),
        "exr": (made("EXR-f2"), patched(b"dataWindow", 29, "<LL")),
        "fits": (
            fits_unit(TWELVE[..., 0].astype("i2")),
            lambda data: re.sub(rb"   (64|48) ", b"60000 ", data, count=2),
        ),
        "dng": (dng(exposed(scene(3, np.float32))), wide_dng),
        "cmyk.jpg": (
            by_pillow(Image.fromarray(scene(4), "CMYK"), "JPEG"),
            patched(b"\xff\xc0", 5, ">HH"),
        ),
    }


UNDER_A_CAP = """
import json, resource, sys
from pathlib import Path
resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))
from aurora.base.errors import AuroraError
from aurora.images.codec import read_pixels

def outcome(path):
    try:
        return str(read_pixels(path).shape[:2])
    except AuroraError as error:
        return str(error).removeprefix(f"{path}: ")

print(json.dumps({path.name: outcome(path) for path in Path(sys.argv[1]).iterdir()}))
"""


def outcomes_under_a_cap(folder):
    command = [sys.executable, "-c", UNDER_A_CAP, folder]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def test_no_damaged_byte_of_a_heic_header_crashes_the_process(tmp_path):
    data = heic(scene(), exif=camera_exif().tobytes(), xmp=XMP)
    for place in range(data.index(b"mdat")):
        saved(tmp_path / f"{place}.heic", data[:place] + b"\xea" + data[place + 1 :])
    outcomes = outcomes_under_a_cap(tmp_path)
    for text in (b"Exif", b"application/rdf"):
        assert "damaged" in outcomes[f"{data.index(text) + 1}.heic"]
    assert "(48, 64)" in outcomes.values()


def test_truncated_files_and_oversized_headers_are_refused_within_2_gb(tmp_path):
    (folder := tmp_path / "bad").mkdir()
    for suffix, (data, inflate) in samples().items():
        saved(folder / f"whole.{suffix}", data)
        saved(folder / f"huge.{suffix}", inflate(data))
        for percent in (1, 10, 50, 75):
            saved(folder / f"cut-{percent}.{suffix}", data[: max(len(data) * percent // 100, 24)])
    expected = {"whole": r"\(48, 64\)", "huge": r"3,600\.\d megapixels|damaged", "cut": "damaged"}
    outcomes = outcomes_under_a_cap(folder).items()
    assert {
        name: said
        for name, said in outcomes
        if not re.search(expected[re.split("[-.]", name)[0]], said)
    } == {}
