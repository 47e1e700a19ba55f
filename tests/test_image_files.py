"""Every kind of file, made here, through the reader and back out."""

import gc
import io
import struct
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import pyvips
import tifffile
from picture_files import by_pillow, by_tifffile, enlarge, transform_encoded
from PIL import Image, ImageCms, ImageOps, ImageSequence, PngImagePlugin

from aurora.base.errors import AuroraError
from aurora.images.codec import encode_png, read_pixels
from aurora.images.pixels import white

FORMATS = ["PNG", "JPEG", "TIFF", "WEBP"]
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
EXIF_IFD, GPS_IFD, ISO, MAKER_NOTE, ORIENTATION, MAKE = 0x8769, 0x8825, 0x8827, 0x927C, 274, 271


def noise(bands=3, dtype=np.uint8, size=(20, 30)):
    values = np.random.default_rng(0).random((*size, bands)) * white(dtype)
    return values.astype(dtype)


def invert(pixels):
    return white(pixels.dtype) - pixels


def opened(data):
    return Image.open(io.BytesIO(data))


def png_chunk(kind, content):
    checksum = zlib.crc32(kind + content)
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", checksum)


@pytest.fixture
def read(tmp_path):
    def read(data, name="picture.png"):
        (tmp_path / name).write_bytes(data)
        return read_pixels(tmp_path / name)

    return read


@pytest.mark.parametrize(
    ("kind", "bands"),
    [(kind, bands) for kind in ("PNG", "TIFF") for bands in (1, 2, 3, 4)]
    + [("WEBP", 3), ("WEBP", 4)],
)
def test_colours_change_and_alpha_stays(read, kind, bands):
    pixels, channels = noise(bands), 1 if bands < 3 else 3
    data = by_pillow(pixels, kind)
    assert np.array_equal(read(data), pixels[..., :channels])
    output = opened(transform_encoded(data, invert))
    assert (output.format, output.mode) == (kind, opened(data).mode)
    expected = np.dstack([invert(pixels[..., :channels]), pixels[..., channels:]])
    assert np.array_equal(np.atleast_3d(output), expected)


@pytest.mark.parametrize("bands", [1, 2, 3, 4])
def test_16_bit_png_keeps_every_bit(read, bands):
    pixels, channels = noise(bands, np.uint16), 1 if bands < 3 else 3
    data = encode_png(pixels)
    assert data[24] == 16
    assert np.array_equal(read(data), pixels[..., :channels])
    output = pyvips.Image.new_from_buffer(transform_encoded(data, invert), "").numpy()
    pixels[..., :channels] = invert(pixels[..., :channels])
    assert np.array_equal(np.atleast_3d(output), pixels)


@pytest.mark.parametrize("dtype", [np.uint16, np.float16, np.float32, np.float64])
@pytest.mark.parametrize(
    "options",
    [{}, {"byteorder": ">", "compression": "zlib"}, {"tile": (16, 16), "bigtiff": True}],
    ids=["plain", "big-endian", "tiled"],
)
@pytest.mark.parametrize("bands", [1, 3, 4])
def test_deep_tiff_keeps_its_depth(read, dtype, options, bands):
    pixels = noise(bands, dtype)
    pixels[:, ::2, 3:] = pixels[..., 3:].max(initial=0)  # Noise would count as a fourth channel.
    pixels[:, 1::2, 3:] = 0
    data = by_tifffile(pixels.squeeze(), photometric="rgb" if bands > 1 else None, **options)
    assert read(data).dtype == (np.uint16 if dtype == np.uint16 else np.float32)
    output = tifffile.imread(io.BytesIO(transform_encoded(data, invert)))
    assert output.dtype == dtype
    pixels[..., :3] = invert(pixels[..., :3])
    np.testing.assert_allclose(np.atleast_3d(output), pixels, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_tiff_with_separate_planes(read, dtype):
    planes = noise(3, dtype).transpose(2, 0, 1)
    data = by_tifffile(planes, photometric="rgb", planarconfig="separate")
    np.testing.assert_allclose(read(data), planes.transpose(1, 2, 0), atol=1e-6)
    output = tifffile.imread(io.BytesIO(transform_encoded(data, invert)))
    np.testing.assert_allclose(output, invert(planes), atol=1e-6)


@pytest.mark.parametrize("compression", ["tiff_lzw", "packbits", "jpeg"])
def test_compressed_tiff(compression):
    data = by_pillow(noise(), "TIFF", compression=compression)
    assert np.array_equal(opened(transform_encoded(data, invert)), invert(np.array(opened(data))))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_tiff_in_which_zero_is_white(read, dtype):
    pixels = noise(1, dtype)
    data = by_tifffile(pixels[..., 0], photometric="miniswhite")
    assert np.array_equal(read(data), invert(pixels))
    assert np.array_equal(read(transform_encoded(data, np.copy)), invert(pixels))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32, np.float64])
def test_premultiplied_tiff_shows_the_same_colours(read, dtype):
    pixels = (np.full((4, 4, 4), [0.1, 0.2, 0.3, 0.4]) * white(dtype)).astype(dtype)
    data = by_tifffile(pixels, photometric="rgb", extrasamples=["assocalpha"])
    for file in (data, transform_encoded(data, np.copy)):
        np.testing.assert_allclose(read(file)[0, 0] / white(dtype), [0.25, 0.5, 0.75], atol=0.01)


def test_a_spare_tiff_channel_does_not_become_alpha():
    data = by_tifffile(noise(4), photometric="rgb", extrasamples=["unspecified"])
    assert opened(transform_encoded(data, invert)).mode == opened(data).mode != "RGBA"


def test_every_tiff_page_is_changed(read):
    pages = [noise(3), noise(1, size=(9, 7)), noise(4, size=(5, 6))]
    others = [Image.fromarray(page.squeeze()) for page in pages[1:]]
    data = by_pillow(pages[0], "TIFF", save_all=True, append_images=others)
    assert np.array_equal(read(data), pages[0])
    outputs = ImageSequence.Iterator(opened(transform_encoded(data, invert)))
    for page, output in zip(pages, outputs, strict=True):
        assert np.array_equal(np.atleast_3d(output)[..., :3], invert(page[..., :3]))


@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"ome": True}], ids=str)
def test_a_microscope_stack_keeps_its_axes(options):
    stack = noise(6, np.uint16).transpose(2, 0, 1).reshape(2, 3, 20, 30)
    data = by_tifffile(stack, photometric="minisblack", **options)
    output = tifffile.imread(io.BytesIO(transform_encoded(data, invert)))
    assert np.array_equal(output, invert(stack))


@pytest.mark.parametrize(
    ("kind", "options"), [("PNG", {}), ("PNG", {"transparency": 3}), ("TIFF", {})]
)
def test_a_palette_becomes_full_colour(kind, options):
    data = by_pillow(Image.fromarray(noise()).quantize(16), kind, **options)
    expected = np.array(opened(data).convert("RGBA" if options else "RGB"))
    expected[..., :3] = invert(expected[..., :3])
    assert np.array_equal(opened(transform_encoded(data, invert)), expected)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_one_bit_images_are_read_at_full_scale(read, kind):
    bits = noise(1) > 127
    assert np.array_equal(read(transform_encoded(by_pillow(bits, kind), invert)), ~bits * 255)


@pytest.mark.parametrize("bands", [1, 3])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"keep_rgb": True}], ids=str)
def test_jpeg_is_written_almost_without_loss(read, bands, options):
    data = by_pillow(noise(bands), "JPEG", **options)
    output = opened(transform_encoded(data, invert))
    assert (output.format, output.mode) == ("JPEG", opened(data).mode)
    assert np.abs(np.atleast_3d(output).astype(int) - invert(read(data))).mean() < 2


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("change", [{"transform": invert}, {"transform": enlarge, "scale": 2}])
def test_profile_and_exif_survive(kind, change):
    exif = Image.Exif()
    exif[MAKE], exif[0xC7A5] = "Canon", "a tag that few programs know"
    exif.get_ifd(EXIF_IFD).update({ISO: 3200, MAKER_NOTE: b"the maker's secrets"})
    exif.get_ifd(GPS_IFD)[1] = "N"
    data = by_pillow(noise(), kind, exif=exif.tobytes(), icc_profile=PROFILE, dpi=(300, 300))
    output = opened(transform_encoded(data, **change))
    kept = output.getexif()
    assert output.info["icc_profile"] == PROFILE
    assert output.info.get("dpi") == opened(data).info.get("dpi") or change.get("scale")
    assert (kept[MAKE], kept[0xC7A5]) == ("Canon", exif[0xC7A5])
    assert kept.get_ifd(EXIF_IFD) == exif.get_ifd(EXIF_IFD)
    assert kept.get_ifd(GPS_IFD) == {1: "N"}


@pytest.mark.parametrize("kind", FORMATS)
def test_no_metadata_is_invented(kind):
    data = by_pillow(noise(), kind)
    assert opened(transform_encoded(data, invert)).info == opened(data).info


def test_png_gamma_and_text_survive():
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", (100_000).to_bytes(4))
    chunks.add_text("Title", "Ночь")
    output = opened(transform_encoded(by_pillow(noise(), "PNG", pnginfo=chunks), invert))
    assert output.info == {"gamma": 1.0, "Title": "Ночь"}


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", FORMATS)
def test_images_are_read_upright_and_stay_the_same_way_up(read, kind, orientation):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    data = by_pillow(noise(), kind, exif=exif.tobytes())
    upright = np.array(ImageOps.exif_transpose(opened(data)))
    assert np.array_equal(read(data), upright)

    def whiten_top(pixels):
        return np.vstack([np.full_like(pixels[:8], 255), pixels[8:]])

    output = opened(transform_encoded(data, whiten_top))
    assert output.getexif()[ORIENTATION] == orientation
    assert np.abs(np.array(ImageOps.exif_transpose(output), int) - whiten_top(upright)).mean() < 2


@pytest.mark.parametrize("kind", FORMATS)
def test_a_single_pixel(read, kind):
    data = by_pillow(Image.new("RGB", (1, 1), (9, 9, 9)), kind)
    assert read(transform_encoded(data, invert)).tolist() == [[[246] * 3]]


def test_a_camera_slip_is_told_from_lost_data_in_any_thread():
    data = by_pillow(noise(size=(64, 64)), "JPEG")
    sloppy, holed = data[:20] + b"abc" + data[20:], data[:1000] + data[2000:]

    def outcome(file):
        try:
            return transform_encoded(file, invert)
        except AuroraError as error:
            return str(error)

    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(outcome, [sloppy, holed] * 30))
    refusal = "it is truncated or damaged; if another program opens it, save it as PNG or TIFF"
    assert outcomes == [outcome(data), refusal] * 30


def huge_png():
    header = struct.pack(">IIBBBBB", 20_000, 20_000, 8, 2, 0, 0, 0)
    chunks = [(b"IHDR", header), (b"IDAT", zlib.compress(b"")), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(png_chunk(*chunk) for chunk in chunks)


def animated(kind):
    return by_pillow(noise(), kind, save_all=True, append_images=[Image.new("RGB", (30, 20))])


def tiff_cut_between_pages():
    data = animated("TIFF")
    return data[: tifffile.TiffFile(io.BytesIO(data)).pages[1].offset]


def raw_behind_a_preview():
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        writer.write(noise(), subifds=1, subfiletype=1)
        writer.write(noise(1, np.uint16)[..., 0], photometric="cfa")
    return file.getvalue()


REFUSALS = [
    ("empty", lambda: b""),
    ("not of .*any .*format", lambda: b"some text"),
    ("LAB", lambda: by_pillow(Image.new("LAB", (4, 4)), "TIFF")),
    ("RAW", raw_behind_a_preview),
    ("RAW", lambda: by_tifffile(noise(), extratags=[(50706, "B", 4, (1, 4, 0, 0), True)])),
    ("animation", lambda: animated("PNG")),
    ("animation", lambda: animated("WEBP")),
    ("400.0 megapixels", huge_png),
    ("truncated", tiff_cut_between_pages),
    *(("truncated", lambda kind=kind: by_pillow(noise(), kind)[:-200]) for kind in FORMATS),
]


@pytest.mark.parametrize(("cause", "make"), REFUSALS, ids=[cause for cause, _ in REFUSALS])
def test_refusals_name_the_file_and_the_cause(read, cause, make):
    with pytest.raises(AuroraError, match=f"picture.png: .*{cause}"):
        read(make())
    with pytest.raises(AuroraError, match=cause):
        transform_encoded(make(), invert)


def test_a_huge_tiff_is_refused_without_being_read(tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", shape=(2, 18_000, 16_000), dtype=np.uint8)  # Sparse.
    tracemalloc.start()
    try:
        with pytest.raises(AuroraError, match=r"288\.0 megapixels"):
            read_pixels(tmp_path / "stack.tif")
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", FORMATS)
def test_memory_is_freed_without_waiting_for_the_garbage_collector(kind):
    pixels = noise(size=(600, 600))
    transform_encoded(by_pillow(noise(), kind), invert)
    gc.disable()
    tracemalloc.start()
    try:
        transform_encoded(by_pillow(pixels, kind, quality=100), invert)
        assert tracemalloc.get_traced_memory()[0] < pixels.nbytes / 4
    finally:
        tracemalloc.stop()
        gc.enable()


def test_raw_and_missing_files_are_named(read, tmp_path):
    with pytest.raises(AuroraError, match=r"shot\.CR3: .*RAW"):
        read(b"anything", "shot.CR3")
    with pytest.raises(AuroraError, match=r"gone\.png: No such file"):
        read_pixels(tmp_path / "gone.png")


def test_a_tiff_whose_exif_links_to_itself_is_refused():
    exif = Image.Exif()
    exif.get_ifd(EXIF_IFD)[ISO] = 100
    data = bytearray(by_pillow(noise(), "TIFF", exif=exif.tobytes()))
    start = opened(data).getexif()[EXIF_IFD]
    struct.pack_into("<I", data, start + 2 + 12, start)
    with pytest.raises(AuroraError, match="damaged"):
        transform_encoded(bytes(data), enlarge, scale=2)


@pytest.mark.parametrize("kind", FORMATS)
def test_random_damage_gives_an_image_or_a_clear_error(read, kind):
    random, whole = np.random.default_rng(0), by_pillow(noise(), kind)
    refused = 0
    for _ in range(100):
        data = np.frombuffer(whole, np.uint8).copy()
        data[random.integers(0, 200, 2)] = random.integers(0, 256, 2)
        try:
            assert read(transform_encoded(data.tobytes(), invert)).size
        except AuroraError:
            refused += 1
    assert refused
