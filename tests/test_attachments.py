"""Gain maps and motion photos stay whole and findable; signatures go."""

import io
import struct

import imagecodecs
import numpy as np
import pytest
from picture_files import (
    XMP,
    by_pillow,
    by_tifffile,
    camera_exif,
    rewritten,
    saved,
    scene,
    tags_of,
    tool,
    upside_down,
)
from PIL import Image

from aurora.images.metadata import SIGNATURE
from aurora.images.rewriting import Output

VIDEO = b"\0\0\0\x18ftypmp42\0\0\0\0mp42isom" + b"\0\0\1\x08mdat" + bytes(range(256))
MOTION = (
    b' xmlns:GCamera="http://ns.google.com/photos/1.0/camera/" GCamera:MotionPhoto="1"'
    b' xmlns:Container="http://ns.google.com/photos/1.0/container/"'
    b' xmlns:Item="http://ns.google.com/photos/1.0/container/item/"><Container:Directory><rdf:Seq>'
    b'<rdf:li rdf:parseType="Resource"><Container:Item Item:Semantic="Primary"/></rdf:li>'
    b'<rdf:li rdf:parseType="Resource"><Container:Item Item:Mime="video/mp4" Item:Length="%d"'
    b' Item:Semantic="MotionPhoto"/></rdf:li></rdf:Seq></Container:Directory></rdf:Description>'
) % len(VIDEO)
MANIFEST = b"\0\0\0\x40jumb\0\0\0\x1ejumdc2pa\0\x11\0\x10\x80\0\0\xaa\0\x38\x9b\x71\3c2pa\0"


def gain_map_photo():
    """By libultrahdr, with an MPF index and an ISO 21496-1 segment."""
    light = np.dstack([scene(3, np.float32) ** 2 * 4, np.ones((48, 64))]).astype(np.float16)
    return bytes(imagecodecs.ultrahdr_encode(light))


def motion_photo(**options):
    xmp = XMP.replace(b"/></rdf:RDF>", MOTION + b"</rdf:RDF>")
    return by_pillow(scene(), "JPEG", xmp=xmp, exif=camera_exif(), **options) + VIDEO


def warnings_of(path):
    return set(tags_of(path, "validate", "warning", "error")[1:])


def segment(marker, content):
    return struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content


@pytest.mark.parametrize("quality", [None, 30])
def test_a_gain_map_is_kept_and_found(tmp_path, quality):
    old = saved(tmp_path / "a.jpg", gain_map_photo())
    new, notes = rewritten(old, output=Output(quality=quality))
    before, after = (tool("exiftool", "-b", "-MPImage2", path) for path in (old, new))
    assert before.startswith(b"\xff\xd8")
    assert (after, notes) == (before, [])
    assert new.read_bytes().endswith(before)
    assert int(tags_of(new, "MPImageLength")[0]) == new.stat().st_size - len(before)
    assert warnings_of(new) <= warnings_of(old)
    bright, still_bright = (imagecodecs.ultrahdr_decode(path.read_bytes()) for path in (old, new))
    assert still_bright.astype(float).mean() == pytest.approx(bright.astype(float).mean(), rel=0.02)


@pytest.mark.parametrize(
    "options", [{}, {"progressive": True, "restart_marker_blocks": 2}], ids=str
)
def test_a_motion_photo_keeps_its_video(tmp_path, options):
    old = saved(tmp_path / "a.jpg", motion_photo(**options))
    new, _ = rewritten(old, upside_down)
    assert new.read_bytes().endswith(b"\xff\xd9" + VIDEO)
    assert Image.open(new).info["xmp"] == Image.open(old).info["xmp"]
    assert warnings_of(new) <= warnings_of(old)


def test_another_format_does_not_announce_what_it_lacks(tmp_path):
    new, [note] = rewritten(
        saved(tmp_path / "a.jpg", motion_photo()), output=Output("png"), name="a.png"
    )
    assert "such as a gain map or a video" in note
    assert tags_of(new, "Rating", "MotionPhoto", "DirectoryItemSemantic", "warning") == ["4"]


def test_a_signature_is_removed_from_a_jpeg_and_the_gain_map_still_found(tmp_path):
    data, other = gain_map_photo(), segment(0xEB, b"JP\0\2\0\0\0\1 another program's box")
    signature = segment(0xEB, b"JP\0\1\0\0\0\1" + MANIFEST) + segment(0xEB, b"JP\0\1\0\0\0\2 more")
    old = saved(tmp_path / "a.jpg", data[:2] + signature + other + data[2:])
    new, notes = rewritten(old)
    assert notes == [f"the result is without {SIGNATURE}"]
    assert b"JP\0\1" not in new.read_bytes()
    assert other in new.read_bytes()
    frames = Image.open(new), Image.open(io.BytesIO(data))
    for image in frames:
        image.seek(1)
    assert np.array_equal(*frames)


def signed_png():
    data = by_pillow(scene(), "PNG")
    return data[:33] + len(MANIFEST).to_bytes(4) + b"caBX" + MANIFEST + bytes(4) + data[33:]


@pytest.mark.parametrize(
    "make",
    [
        signed_png,
        lambda: by_tifffile(scene(), extratags=[(52545, 7, len(MANIFEST), MANIFEST)]),
        lambda: by_pillow(scene(), "AVIF") + (len(MANIFEST) + 8).to_bytes(4) + b"uuid" + MANIFEST,
    ],
    ids=["PNG", "TIFF", "AVIF"],
)
def test_a_signature_is_removed_from_other_formats(tmp_path, make):
    new, notes = rewritten(saved(tmp_path / "a", make()))
    assert notes == [f"the result is without {SIGNATURE}"]
    assert b"c2pa" not in new.read_bytes()
