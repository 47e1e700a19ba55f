"""The sets from which weights may be shipped: `photos`, and those that are drawn."""

import hashlib
from io import BytesIO

import numpy as np
import pytest
from loopback import serving
from PIL import Image

from aurora.base.errors import AuroraError
from aurora.sources import downloading, photos
from aurora.sources.cells import draw_cells
from aurora.sources.drawn import SIZE
from aurora.sources.lettering import draw_print
from aurora.sources.licences import sources_of
from aurora.sources.listing import public_rows
from aurora.sources.stars import draw_stars


@pytest.mark.parametrize("draw", [draw_stars, draw_print, draw_cells])
def test_a_seed_fixes_a_picture(draw):
    first, again, other = (np.asarray(draw(seed)) for seed in (1, 1, 2))
    assert first.shape == (SIZE, SIZE, 3)
    assert first.std() > 1
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("draw", [draw_stars, draw_cells])
def test_lights_stand_on_a_darker_ground(draw):
    pictures = np.stack([np.asarray(draw(seed)) for seed in range(4)])
    assert pictures.max() > 4 * np.median(pictures)


def test_the_free_sets_restrict_no_use():
    licence = sources_of({"sources": ["photos", "stars", "print", "cells"]})["licence"]
    assert "restrict no use" in licence
    licences = {row["licence"] for row in public_rows("photos.tsv")}
    assert all(name in photos.CREDIT for name in licences)


def test_a_mirror_gives_the_photos_with_their_split(datasets, tmp_path, monkeypatch):
    monkeypatch.setenv(downloading.MIRROR_VARIABLE, str(datasets))
    splits = [found.split for found in photos.find_photos(tmp_path)]
    assert (splits.count("train"), splits.count("validation")) == (99, 8)


def test_an_original_is_checked_and_shrunk(tmp_path, monkeypatch):
    original = draw_print(0)
    original.save(file := BytesIO(), "PNG")
    row = public_rows("photos.tsv")[0] | {"width": "96", "height": "64"}
    monkeypatch.setattr(photos, "public_rows", lambda table: [row])
    monkeypatch.delenv(downloading.MIRROR_VARIABLE, raising=False)
    pinned = f"/{row['repository']}/{row['commit']}/{row['path']}"
    with serving(lambda request: (200 if request.path == pinned else 404, file.getvalue())) as url:
        monkeypatch.setattr(downloading, "ORIGIN", url)
        monkeypatch.setattr(downloading._read_checked.retry, "sleep", lambda seconds: None)
        with pytest.raises(AuroraError, match="checksum is wrong"):
            photos.find_photos(tmp_path)
        row["original_sha256"] = hashlib.sha256(file.getvalue()).hexdigest()
        (found,) = photos.find_photos(tmp_path)
    expected = original.resize((96, 64), Image.Resampling.LANCZOS)
    assert np.array_equal(Image.open(found.clean), expected)
