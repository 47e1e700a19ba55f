"""Pairs that would teach a model something else than to restore are refused, and no others."""

import io

import numpy as np
import pytest
from folders import eight_bit, fetch, save, scene
from PIL import Image
from scipy.ndimage import convolve1d, gaussian_filter

from aurora.base.errors import AuroraError
from aurora.data.mix import Ingredient
from aurora.images.codec import read_pixels
from aurora.images.pairs import find_pairs
from aurora.sources.folders import Folders
from aurora.sources.gather import check_mix
from aurora.sources.listing import public_rows
from aurora.sources.soundness import faults_of, judge


def grain(picture, sigma=10):
    return eight_bit(np.random.default_rng(int(picture.sum())).normal(picture, sigma))


def deep(picture, scale):
    return eight_bit(picture).astype(np.uint16) * np.uint16(scale)


def chosen(picture, share):
    return np.random.default_rng(0).random(picture.shape[:2])[..., None] < share


def jpeg(picture):
    Image.fromarray(eight_bit(picture)).save(file := io.BytesIO(), "JPEG", quality=20)
    return np.array(Image.open(file))


def with_hole(picture):
    return np.where(
        np.pad(np.ones((40, 40, 1)), [((len(picture) - 40) // 2,) * 2] * 2 + [(0, 0)]), 0, picture
    )


#: From a scene, the noisy side and the clean one.
UNSOUND = [
    ("shifted", "shifted by 3 across, 0 down", lambda a: (grain(np.roll(a, 3, 1)), a)),
    ("shifted", "shifted by 0 across, -1 down", lambda a: (grain(np.roll(a, -1, 0), 5), a)),
    ("turned", "is turned", lambda a: (grain(np.rot90(a)), a)),
    ("turned", "is turned", lambda a: (grain(a[:, ::-1]), a)),
    ("unrelated", "is unrelated", lambda a: (grain(scene("other", len(a))), a)),
    ("identical", "is identical", lambda a: (a, a)),
    ("swapped", "seems swapped", lambda a: (a, grain(a))),
    ("exposure", "2.0 times darker", lambda a: (grain(a / 2), a)),
    ("exposure", "1.5 times brighter", lambda a: (grain(a), a / 1.5)),
    ("depth", "another bit depth", lambda a: (deep(grain(a), 16), deep(a, 257))),
    ("depth", "bit depth of 8", lambda a: (grain(a), deep(a, 257))),
]
SOUND = {
    "faint noise": lambda a: (grain(a, 0.5), a),
    "strong noise": lambda a: (grain(a, 100), a),
    "dark, with clipped noise": lambda a: (grain(a / 40, 20), a / 40),
    "flat": lambda a: (grain(a * 0 + 90), grain(a * 0 + 90, 1)),
    "burnt out": lambda a: (a * 0 + 255, a * 0 + 255),
    "two noisy frames": lambda a: (grain(a, 20), grain(a + 0.1, 20)),
    "grey against colour": lambda a: (grain(a), a.mean(2, keepdims=True)),
    "12 bits in 16": lambda a: (deep(grain(a), 16), deep(a, 16)),
    "blur": lambda a: (grain(gaussian_filter(a, (2, 2, 0)), 1), grain(a, 3)),
    "shake to one side": lambda a: (convolve1d(a, np.r_[[0] * 8, [1 / 9] * 9], axis=1), a),
    "compression": lambda a: (jpeg(grain(a, 3)), grain(a, 3)),
    "missing pixels": lambda a: (grain(a, 3) * chosen(a, 0.2), a),
    "a hole": lambda a: (with_hole(a), a),
    "salt and pepper": lambda a: (np.where(chosen(a, 0.4), 255 * chosen(a, 0.2), a / 3), a / 3),
}


def save_pair(root, name, pair):
    for folder, picture in zip(("n", "c"), pair, strict=True):
        save(root / folder / f"{name}.png", picture)


@pytest.mark.parametrize("side", [64, 256])
@pytest.mark.parametrize(("fault", "words", "spoil"), UNSOUND)
def test_an_unsound_pair_is_named_unless_it_is_meant(tmp_path, fault, words, spoil, side):
    save_pair(tmp_path, "good", (grain(scene(1)), scene(1)))
    save_pair(tmp_path, "bad", spoil(scene(2, side)))
    with pytest.raises(
        AuroraError, match=rf"(?s)n/bad.png .*{words}.*meant to \[{fault}\]"
    ) as error:
        fetch(tmp_path, own=Folders(noisy="n", clean="c"))
    assert "good.png" not in str(error.value)
    bad, good = fetch(tmp_path, own=Folders(noisy="n", clean="c", meant=[fault]))
    assert (bad.notes, good.notes) == ([f"let pass as meant: {fault}"], [])


@pytest.mark.parametrize("side", [64, 256])
@pytest.mark.parametrize("degrade", SOUND.values(), ids=SOUND)
def test_sound_pairs_pass(degrade, side):
    pairs = [degrade(scene(number, side)) for number in range(4)]
    pairs = [[a if a.dtype == np.uint16 else eight_bit(a) for a in pair] for pair in pairs]
    assert faults_of([judge(*pair) for pair in pairs]) == [{}] * 4


def test_a_shift_past_any_window_is_named():
    clean = eight_bit(scene(0, 640))
    assert "about 120 across" in judge(grain(np.roll(clean, 120, 1)), clean)["shifted"]


def test_a_turn_by_exif_on_one_side_is_named(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    for name, picture in {"square": scene(0), "wide": scene(1)[:50]}.items():
        save(tmp_path / f"n/{name}.png", grain(picture), exif=exif)
        save(tmp_path / f"c/{name}.png", picture)
    with pytest.raises(AuroraError, match=r"square.png is turned.*\n.*wide.png.*turned"):
        fetch(tmp_path, own=Folders(noisy="n", clean="c"))


@pytest.mark.parametrize(
    ("noisy", "clean"), [("polyu", "polyu"), ("cc15", "cc15"), ("phone/noisy", "phone/clean")]
)
def test_real_pairs_pass_as_a_users_folder_but_not_swapped(tmp_path, datasets, noisy, clean):
    own = Folders(noisy=str(datasets / noisy), clean=str(datasets / clean))
    catalogue = fetch(tmp_path, own=own)
    check_mix({"own": Ingredient(source="own")}, catalogue)
    scenes = {row["sha256"]: row["scene"] for row in public_rows()}
    listed = {(scenes.get(entry.files["clean"][:64]), entry.split) for entry in catalogue}
    known = [scene for scene, _ in listed if scene]
    assert len(known) == len(set(known))

    pairs = find_pairs(datasets / noisy, datasets / clean)[0][::3]
    swapped = [judge(read_pixels(pair.clean), read_pixels(pair.noisy)) for pair in pairs]
    assert any("swapped" in faults for faults in faults_of(swapped))
