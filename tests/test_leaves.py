import numpy as np

from aurora.images.codec import read_pixels
from aurora.sources import leaves
from aurora.sources.drawn import find_drawn


def test_a_seed_always_draws_the_same_picture():
    first, again, other = (np.asarray(leaves.draw_leaves(seed)) for seed in (3, 3, 4))
    assert first.shape == (leaves.SIZE, leaves.SIZE, 3)
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_power_falls_with_frequency_as_in_photographs():
    pictures = np.stack([np.asarray(leaves.draw_leaves(seed).convert("L")) for seed in range(6)])
    rows = (pictures - pictures.mean(axis=2, keepdims=True)) * np.hanning(leaves.SIZE)
    power = (np.abs(np.fft.rfft(rows)) ** 2).mean(axis=(0, 1))
    frequencies = np.arange(3, leaves.SIZE // 4)
    slope, _ = np.polyfit(np.log(frequencies), np.log(power[frequencies]), 1)
    assert -3 < slope < -1.5


def test_the_styles_run_from_soft_to_fine():
    def roughness(style):
        drawn = [leaves.draw_leaves(seed, style).convert("L") for seed in range(3)]
        return np.abs(np.diff(np.stack(drawn).astype(float), 2)).mean()

    plain, soft, fine, busy, mixed = map(roughness, leaves.STYLES)
    assert 1.3 * soft < plain < min(fine, busy) / 1.3
    assert soft < mixed < plain


def test_no_two_styles_share_a_seed():
    seeds = [seed for style in leaves.STYLES for seed in style.seeds]
    assert len(seeds) == len(set(seeds))


def test_pictures_are_split_and_only_missing_ones_are_drawn(tmp_path):
    found = find_drawn("few", range(6), leaves.draw_leaves, tmp_path)
    assert [image.split for image in found] == ["train"] * 5 + ["validation"]
    kept, lost = found[0].clean.stat().st_ino, read_pixels(found[1].clean)
    found[1].clean.unlink()
    assert find_drawn("few", range(6), leaves.draw_leaves, tmp_path) == found
    assert found[0].clean.stat().st_ino == kept
    assert np.array_equal(read_pixels(found[1].clean), lost)
