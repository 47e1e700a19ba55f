"""TIFF of every type and layout, against tifffile; and stacks, with their axes and their range."""

import io
import json
import struct
import tracemalloc

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from picture_files import (
    by_pillow,
    by_tifffile,
    enlarge,
    parts_of,
    rewritten,
    saved,
    scene,
    transform_encoded,
    upside_down,
)
from PIL import Image

from aurora.base.errors import AuroraError
from aurora.images.codec import open_image, read_pixels
from aurora.images.pixels import white
from aurora.images.ranges import Stated, ValueRange
from aurora.images.rewriting import Output

TYPES = ["u1", "u2", "u4", "u8", "i1", "i2", "i4", "f2", "f4", "f8"]


def values(shape, dtype, seed=0, low=None, high=None):
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "f":
        return (random.normal(1, 1, shape) * 10.0 ** random.integers(-3, 4)).astype(dtype)
    limits = np.iinfo(dtype)
    return random.integers(low or limits.min, high or limits.max, shape, dtype, endpoint=True)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    dtype=st.sampled_from(TYPES),
    pages=st.integers(1, 3),
    size=st.tuples(st.integers(2, 40), st.integers(2, 40)),
    channels=st.integers(1, 7),
    alpha=st.booleans(),
    rgb=st.booleans(),
    planar=st.booleans(),
    scale=st.sampled_from([1, 2]),
    options=st.fixed_dictionaries(
        {
            "byteorder": st.sampled_from("<>"),
            "bigtiff": st.booleans(),
            "tile": st.sampled_from([None, (16, 32)]),
            "rowsperstrip": st.sampled_from([None, 3]),
            "compression": st.sampled_from([None, None, "zlib", "lzw", "zstd", "packbits", "lzma"]),
        }
    ),
)
def test_any_tiff_comes_back_in_its_own_type_and_layout(
    dtype, pages, size, channels, alpha, rgb, planar, scale, options
):
    rgb, bands = rgb and channels >= 3, channels + alpha
    stack = values((pages, *size, bands), dtype, seed=sum(size))
    if alpha and rgb and channels == 3:  # Noise there would count as a fourth channel.
        stack[..., -1] = white(stack.dtype) * (np.arange(size[1]) % 2).astype(dtype)
    extras = ["unspecified"] * (channels - (3 if rgb else 1)) + ["unassalpha"] * alpha
    layout = {"planarconfig": "separate" if planar else "contig"} if bands > 1 else {}

    def as_stored(array):
        return array[..., 0] if bands == 1 else np.moveaxis(array, 3, 1) if planar else array

    photometric = "rgb" if rgb else "minisblack"
    data = by_tifffile(
        as_stored(stack), photometric=photometric, extrasamples=extras or None, **layout, **options
    )
    change = upside_down if scale == 1 else enlarge
    with tifffile.TiffFile(io.BytesIO(transform_encoded(data, change, scale=scale))) as file:
        result, first = file.asarray(), file.pages.first
    expected = np.stack([change(page) for page in stack])
    assert (result.dtype, result.shape) == (stack.dtype, as_stored(expected).shape)
    assert [role.name.lower() for role in first.extrasamples] == extras
    assert first.photometric.name.lower() == photometric
    result = result[..., None] if bands == 1 else np.moveaxis(result, 1, 3) if planar else result
    assert np.array_equal(result[..., :channels], expected[..., :channels])
    if scale == 1:
        assert np.array_equal(result[..., channels:], stack[..., channels:])


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    order=st.sampled_from(["TCZ", "TZC", "CZT", "ZC", "C", "T"]),
    counts=st.lists(st.integers(2, 3), min_size=3, max_size=3),
    kind=st.sampled_from(["ome", "imagej", "shaped"]),
    compression=st.sampled_from([None, "zlib"]),
    scale=st.sampled_from([1, 2]),
)
def test_a_stack_keeps_its_axes_and_a_page_has_all_channels(
    tmp_path_factory, order, counts, kind, compression, scale
):
    order = "".join(sorted(order, key="TZC".index)) if kind == "imagej" else order
    sizes, path = dict(zip(order, counts, strict=False)), tmp_path_factory.mktemp("stack") / "a.tif"
    stack = values((*sizes.values(), 9, 11), "u2")
    options = {
        "photometric": "minisblack",
        "compression": compression,
        "metadata": {"axes": order + "YX"},
    }
    tifffile.imwrite(path, stack, ome=kind == "ome", imagej=kind == "imagej", **options)
    pages = np.moveaxis(stack, order.index("C"), -1) if "C" in order else stack[..., None]
    with open_image(path) as file:
        assert file.axes == {axis: size for axis, size in sizes.items() if axis != "C"}
        assert not any(layout.rgb for layout in file.layouts)
        assert np.array_equal(list(file.read_all()), pages.reshape(-1, *pages.shape[-3:]))
    new, _ = rewritten(path, upside_down if scale == 1 else enlarge, scale=scale)
    with tifffile.TiffFile(new) as file:
        assert (file.series[0].kind, file.series[0].axes) == (kind, order + "YX")
        expected = stack[..., ::-1, :] if scale == 1 else stack.repeat(2, -1).repeat(2, -2)
        assert np.array_equal(file.asarray(), expected)


@pytest.mark.parametrize("scale", [1, 2])
@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "truncate": True},
        {"truncate": True, "byteorder": ">"},
        {"volumetric": True, "tile": (2, 16, 16)},
    ],
    ids=str,
)
def test_a_stack_under_one_directory_is_read_whole(tmp_path, options, scale):
    stack = values((5, 20, 30), "u2")
    path = saved(tmp_path / "a.tif", by_tifffile(stack, photometric="minisblack", **options))
    new, _ = rewritten(path, upside_down if scale == 1 else enlarge, scale=scale)
    assert np.array_equal(
        tifffile.imread(new), [(upside_down if scale == 1 else enlarge)(p) for p in stack]
    )
    with pytest.raises(AuroraError, match="truncated"):
        rewritten(saved(path, path.read_bytes()[:-700]))


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}], ids=str)
def test_an_array_that_tifffile_stored_row_by_row_is_one_picture(tmp_path, options):
    pixels = values((40, 50, 2), "u2")
    path = saved(tmp_path / "a.tif", by_tifffile(pixels, **options))
    assert len(tifffile.TiffFile(path).pages) == 40
    assert np.array_equal(read_pixels(path), pixels)
    assert np.array_equal(tifffile.imread(rewritten(path, upside_down)[0]), pixels[::-1])


def test_all_pages_share_one_range_and_each_dye_has_its_own(tmp_path):
    brightness = np.array([[100, 2000], [300, 6000], [200, 4000]])[..., None, None]
    stack = (100 + brightness * np.random.default_rng(0).random((3, 2, 30, 30))).astype(np.uint16)
    path = saved(tmp_path / "a.tif", by_tifffile(stack, imagej=True, metadata={"axes": "TCYX"}))
    [found] = {part.value_range for part in parts_of(path)}
    assert 395 <= found.high[0] < 1000
    assert found.high[1] >= 6000
    given = ValueRange(0, 5000)
    assert {part.value_range for part in parts_of(path, value_range=given)} == {given}


@pytest.mark.parametrize(
    ("options", "stated"),
    [
        ({}, Stated()),
        ({"bitspersample": 12}, Stated(12)),
        ({"ome": True, "metadata": {"SignificantBits": 12}}, Stated(12)),
        ({"extratags": [(281, "H", 1, 4095)]}, Stated(12)),
        ({"extratags": [(280, "H", 1, 90), (281, "H", 1, 3000)]}, Stated(None, 90, 3000)),
        ({"extratags": [(340, "H", 1, 1), (341, "H", 1, 200)]}, Stated()),
    ],
    ids=["nothing", "packed", "OME", "depth", "levels", "levels that its pixels belie"],
)
def test_what_a_file_states_of_its_values(tmp_path, options, stated):
    pixels = values((20, 30), "u2", low=100, high=2900)
    with open_image(saved(tmp_path / "a.tif", by_tifffile(pixels, **options))) as file:
        assert file.stated == stated


@pytest.mark.parametrize("bits", [10, 12, 14])
@pytest.mark.parametrize("bands", [1, 3])
def test_packed_bits_stay_packed_and_do_not_wrap(bits, bands):
    pixels = values((9, 11, bands), "u2", high=2**bits - 1).squeeze()
    data = transform_encoded(by_tifffile(pixels, bitspersample=bits), lambda page: page + 500)
    with tifffile.TiffFile(io.BytesIO(data)) as file:
        assert file.pages.first.bitspersample == bits
        assert np.array_equal(file.asarray(), np.minimum(pixels + 500, 2**bits - 1))


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4"])
@pytest.mark.parametrize("compression", [None, "lzw"])
def test_min_is_white_stays_so(dtype, compression):
    pixels = values((9, 11), dtype)
    data = by_tifffile(pixels, photometric="miniswhite", compression=compression)
    with tifffile.TiffFile(io.BytesIO(transform_encoded(data, upside_down))) as file:
        assert file.pages.first.photometric == tifffile.PHOTOMETRIC.MINISWHITE
        assert np.array_equal(file.asarray(), pixels[::-1])


def test_premultiplied_planes_come_back_exactly(tmp_path):
    planes = values((2, 20, 30), "u1")
    options = {
        "photometric": "minisblack",
        "planarconfig": "separate",
        "extrasamples": ["assocalpha"],
    }
    path = saved(tmp_path / "a.tif", by_tifffile(planes, **options))
    assert np.array_equal(tifffile.imread(rewritten(path)[0]), planes)
    white = tifffile.imread(rewritten(path, lambda page: np.full_like(page, 255))[0])
    assert np.array_equal(np.minimum(white[0], planes[1]), planes[1])


def test_alpha_may_lie_among_the_channels(tmp_path):
    pixels = values((9, 11, 3), "u2")
    options = {"photometric": "minisblack", "planarconfig": "contig", "extrasamples": [2, 0]}
    new = tifffile.imread(
        rewritten(saved(tmp_path / "a.tif", by_tifffile(pixels, **options)), upside_down)[0]
    )
    assert np.array_equal(new[..., 1], pixels[..., 1])
    assert np.array_equal(new[..., ::2], pixels[::-1, :, ::2])


def test_colours_go_together_and_a_further_channel_apart_unless_the_model_takes_all(tmp_path):
    path = saved(tmp_path / "a.tif", by_tifffile(scene(4), photometric="rgb", extrasamples=[0]))
    assert [(part.pixels.shape[2], part.rgb) for part in parts_of(path)] == [(3, True), (1, False)]
    assert [part.pixels.shape[2] for part in parts_of(path, channels=4)] == [4]


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_microscopes_colour_table_only_tints(tmp_path, compression):
    pixels, green = values((20, 30), "u1"), np.arange(256, dtype=np.uint16) * [[0], [256], [0]]
    data = by_tifffile(
        pixels, imagej=True, colormap=green.astype(np.uint16), compression=compression
    )
    with tifffile.TiffFile(io.BytesIO(transform_encoded(data, upside_down))) as file:
        assert np.array_equal(file.asarray(), pixels[::-1])
        assert np.array_equal(file.pages.first.colormap, green)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_ycbcr_is_read_as_rgb_and_upright(tmp_path, orientation):
    image, tags = Image.fromarray(scene()), {"tiffinfo": {274: orientation}}
    ycc = read_pixels(saved(tmp_path / "a.tif", by_pillow(image.convert("YCbCr"), "TIFF", **tags)))
    rgb = read_pixels(saved(tmp_path / "b.tif", by_pillow(image, "TIFF", **tags)))
    assert np.abs(ycc - rgb.astype(int)).max() <= 3


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize("whole", [False, True])
def test_old_style_jpeg(tmp_path, tiled, whole):
    jpeg = by_pillow(scene(), "JPEG", subsampling=2 * whole, quality=95)
    scan = jpeg.index(b"\xff\xda") + 14
    start, length = 8 + scan, len(jpeg) - scan
    place = (
        {322: 64, 323: 48, 324: start, 325: length} if tiled else {273: start, 278: 48, 279: length}
    )
    tags = {
        256: 64,
        257: 48,
        258: 8,
        259: 6,
        262: 6,
        277: 3,
        512: 1,
        513: 8,
        514: len(jpeg) if whole else scan,
    } | place
    entries = [struct.pack("<HHLL", tag, 4, 1, tags[tag]) for tag in sorted(tags)]
    data = b"II*\0" + struct.pack("<L", 8 + len(jpeg)) + jpeg + struct.pack("<H", len(tags))
    path = saved(tmp_path / "a.tif", data + b"".join(entries) + bytes(4))
    expected = np.array(Image.open(io.BytesIO(jpeg)), int)
    assert np.abs(tifffile.imread(rewritten(path)[0]) - expected).max() <= 2


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_both_descriptions_of_micro_manager_are_kept(tmp_path, compression):
    stack, xml = values((3, 2, 9, 11), "u2"), tifffile.OmeXml()
    xml.addimage(stack.dtype, stack.shape, (6, 1, 1, 9, 11, 1), axes="TCYX")
    second = [(271, "s", 0, "ImageJ=1.53\nhyperstack=true", True)]
    options = {"description": xml.tostring(), "metadata": None, "extratags": second}
    data = by_tifffile(stack, photometric="minisblack", compression=compression, **options)
    data = data.replace(struct.pack("<HH", 271, 2), struct.pack("<HH", 270, 2), 1)
    with tifffile.TiffFile(io.BytesIO(transform_encoded(data, upside_down))) as file:
        assert [tag.value for tag in file.pages.first.tags.getall(270)] == [
            xml.tostring(),
            second[0][3],
        ]
        assert file.series[0].axes == "TCYX"


def test_enlarging_makes_the_pixels_smaller(tmp_path):
    sizes = {"axes": "ZYX", "PhysicalSizeX": 0.2, "PhysicalSizeY": 0.3, "PhysicalSizeZ": 1.5}
    geo = [(33550, "d", 3, (10, 20, 1)), (33922, "d", 6, (1, 2, 0, 500, 600, 0))]
    data = by_tifffile(
        values((2, 9, 11), "u2"), ome=True, metadata=sizes, resolution=(5, 10 / 3), extratags=geo
    )
    with tifffile.TiffFile(io.BytesIO(transform_encoded(data, enlarge, scale=2))) as file:
        pixels, first = (
            tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"],
            file.pages.first,
        )
        assert [pixels[f"PhysicalSize{axis}"] for axis in "XYZ"] == [0.1, 0.15, 1.5]
        assert first.resolution == pytest.approx((10, 20 / 3))
        assert [first.tags[code].value for code in (33550, 33922)] == [
            (5, 10, 1),
            (2, 4, 0, 500, 600, 0),
        ]


def test_one_file_of_a_set_is_taken_alone(tmp_path):
    xml = tifffile.OmeXml()
    xml.addimage("u2", (2, 2, 9, 11), (4, 1, 1, 9, 11, 1), axes="CZYX")
    planes = values((2, 9, 11), "u2")
    data = by_tifffile(planes, photometric="minisblack", description=xml.tostring(), metadata=None)
    new, _ = rewritten(saved(tmp_path / "a.ome.tif", data), upside_down)
    assert np.array_equal(tifffile.imread(new, key=[0, 1]), planes[:, ::-1])


def test_thumbnails_are_denoised_but_are_no_pages(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(scene(), subifds=1, metadata={"note": "kept"})
        writer.write(scene()[::2, ::2], subfiletype=1)
        writer.write(scene()[::4, ::4], subfiletype=1, metadata=None)
    with open_image(tmp_path / "a.tif") as file:
        assert len(file.layouts) == 1
    new, notes = rewritten(tmp_path / "a.tif", upside_down)
    with tifffile.TiffFile(new) as file:
        assert np.array_equal(file.pages[1].asarray(), scene()[::4, ::4][::-1])
        assert json.loads(file.pages.first.description)["note"] == "kept"
        assert file.pages.first.pages[0].shape == (24, 32, 3)
    assert notes == []


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_stack_is_streamed(tmp_path, compression):
    stack = np.broadcast_to(values((256, 256), "u2", high=900), (120, 256, 256))
    tifffile.imwrite(
        tmp_path / "a.tif",
        stack,
        compression=compression,
        compressionargs={"level": 0} if compression else None,
    )
    tracemalloc.start()
    try:
        new, _ = rewritten(tmp_path / "a.tif", upside_down)
        assert tracemalloc.get_traced_memory()[1] < stack.nbytes / 3
    finally:
        tracemalloc.stop()
    assert np.array_equal(tifffile.imread(new), stack[:, ::-1])


def test_the_limit_is_for_each_page_but_for_all_of_a_file_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("aurora.images.page.MAX_PIXELS", 1000)
    path = saved(tmp_path / "a.tif", by_tifffile(values((5, 20, 30), "u2")))
    assert len(parts_of(path)) == 5
    with pytest.raises(AuroraError, match="together"):
        transform_encoded(path.read_bytes(), np.copy)


def test_a_stack_is_not_converted_to_a_format_that_would_lose_pages(tmp_path):
    with pytest.raises(AuroraError, match="as PNG it would lose 5 pages"):
        transform_encoded(by_tifffile(values((5, 20, 30), "u2")), np.copy, Output("png"))
