"""Measuring a picture's noise with no clean picture: its strength at each level, and its spectrum.

Nothing in one picture tells correlated noise from texture for certain, so there are two witnesses.
Fine detail in flat blocks shows a sensor's noise and its smear along the lines, but not a camera's
blotches. The built-in model knows cameras, but takes noise that it has never met for the picture.
Each errs on the low side, so at each frequency the higher one counts.

Constant areas, such as borders, masks and saturation, have no noise and are excluded.
"""

from functools import cache

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from aurora.base.errors import AuroraError
from aurora.builtin import builtin_weights
from aurora.images.cosines import cosine_matrix
from aurora.images.pixels import FLOAT_LIMITS
from aurora.networks.channels import answer_to
from aurora.networks.normalization import find_constant_areas
from aurora.networks.weights import Model, load_model
from aurora.noise.measured import BAND_STARTS, BLOCK, LEVELS, NoiseProfiles

#: A large picture is sampled by so many tiles of this side.
TILES, TILE = 16, 128
#: Blocks are grouped by their level: into so many groups at most, with so many blocks to a group.
GROUPS, GROUP_SIZE = 10, 60
#: The share of blocks that count as flat: in each group, and by the built-in model's judgement.
FLAT_IN_GROUP, FLAT_TO_MODEL = 0.25, 0.6
#: A block is measured if at least this fraction of it lies outside constant areas.
MIN_VALID_FRACTION = 0.6
#: The share of pixels, at either end, that may be hot or dead.
OUTLIERS = 0.001
#: Black is no brighter than this share of the pixels, and no further than `FAR` below any.
DARKEST, FAR = 0.05, 100.0
#: A sensor's fine noise has a kurtosis of 3 to 4. Compression erases it in some places only.
MAX_KURTOSIS = 4.5
#: Fine detail shows over 0.95 of a sensor's noise, and under 0.8 of demosaiced noise.
LEAST_SEEN = 0.85
LOSSY_SUFFIXES = (".jpg", ".jpeg", ".heic", ".heif", ".avif")
#: Far below the rounding of 16 bits.
NO_VARIANCE = 1e-14

_DOWN, _ACROSS = np.mgrid[:BLOCK, :BLOCK]
_RADIUS = np.hypot(_DOWN, _ACROSS)
_DETAIL, _COARSE = _RADIUS > 0, _RADIUS < BLOCK / 2
_BAND_SIZES = np.outer(*[np.diff([*BAND_STARTS, BLOCK])] * 2)
_FINE_BANDS = slice(BAND_STARTS.index(BLOCK // 2), None)
#: Blocks are chosen by one half of their coefficients and measured in the other. Choosing by the
#: same ones would find the blocks whose noise happens to be weak.
_HALVES = [_DETAIL & (half == (_DOWN + _ACROSS) % 2) for half in (0, 1)]


def measure_noise(pixels: np.ndarray, rgb: bool = True, file_name: str = "") -> np.ndarray:
    """The packed profile of an H×W×C float32 picture, in which black is 0 and white 1."""
    if min(pixels.shape[:2]) < BLOCK:
        raise AuroraError(f"measuring noise takes a picture of at least {BLOCK} pixels a side")
    tiles = sample_tiles(pixels, TILE, TILES).clip(*FLOAT_LIMITS)
    if np.isnan(tiles).any():
        raise AuroraError("its noise cannot be measured, since it has NaN pixels")
    is_constant = _find_excluded_areas(tiles)
    selected, is_valid = _select_blocks(is_constant)
    sides = tiles, tiles - _denoised(tiles, rgb)
    noisy, removed = (_coefficients(_split_blocks(side)[selected], is_valid) for side in sides)
    levels = noisy[:, :, 0, 0] / BLOCK
    quantiles = _compute_quantiles(tiles, is_constant, [OUTLIERS, 1 - OUTLIERS, DARKEST])
    ends, darkest = quantiles[:, :2], quantiles[:, 2]
    grids = np.linspace(ends[:, 0], ends[:, 1], LEVELS, axis=1)
    fits = [_variances(noisy[:, [c]] ** 2, levels[:, c], grid) for c, grid in enumerate(grids)]
    curves, noiseless = map(np.array, zip(*fits, strict=True))
    variances = np.stack([np.interp(*row) for row in zip(levels.T, grids, curves, strict=True)], 1)

    # From here on all blocks have noise of one strength, and weigh as much as they had.
    variances += NO_VARIANCE
    noisy, removed = (side / np.sqrt(variances)[..., None, None] for side in (noisy, removed))
    weights = variances.mean(1)
    covariance = np.einsum("n,nayx,nbyx->ab", weights, removed * _DETAIL, removed, optimize=True)
    mixtures = np.linalg.eigh(covariance).eigenvectors
    noisy, removed = (np.einsum("cm,ncyx->nmyx", mixtures, side) for side in (noisy, removed))
    flat = _flat_to_model(noisy, removed, weights)
    seen = _from_fine_detail(noisy**2, weights, levels.mean(1))
    spectra = np.maximum(seen, _from_model(noisy[flat], removed[flat], weights[flat]))
    black = np.minimum(noiseless, darkest)
    is_lossy = file_name.lower().endswith(LOSSY_SUFFIXES)
    # Noise that only the built-in model knows of cannot show that another model is better.
    is_hearsay = (seen * _BAND_SIZES).sum() < LEAST_SEEN * (spectra * _BAND_SIZES).sum()
    processed = is_lossy | is_hearsay | (_kurtosis(noisy[flat], weights[flat]) > MAX_KURTOSIS)
    parts = ends, black, curves, mixtures, spectra, processed
    return (
        NoiseProfiles(*(torch.from_numpy(part[None]).float() for part in parts)).pack()[0].numpy()
    )


def sample_tiles(pixels: np.ndarray, size: int, most: int) -> np.ndarray:
    """N×C×h×w tiles, spread evenly. They keep to the grid of JPEG's blocks."""
    sides = [min(length, size) for length in pixels.shape[:2]]
    counts = [length // side for length, side in zip(pixels.shape, sides, strict=False)]
    while counts[0] * counts[1] > most:
        counts[int(np.argmax(counts))] -= 1
    tops, lefts = (
        ((np.arange(count) + 0.5) * length / count - side / 2).astype(int) // 8 * 8
        for length, side, count in zip(pixels.shape, sides, counts, strict=False)
    )
    tiles = [pixels[top:, left:][: sides[0], : sides[1]] for top in tops for left in lefts]
    return np.stack(tiles).transpose(0, 3, 1, 2)


@cache
def _builtin() -> Model:
    return load_model(builtin_weights())


@torch.no_grad()
def _denoised(tiles: np.ndarray, rgb: bool) -> np.ndarray:
    return answer_to(_builtin(), torch.from_numpy(tiles), rgb).numpy()


def _find_excluded_areas(tiles: np.ndarray) -> np.ndarray:
    """The constant areas, except a background without photons, which shows where black is."""
    is_constant = find_constant_areas(torch.from_numpy(tiles)).numpy()
    for plane, mask in zip(tiles.swapaxes(0, 1), is_constant.swapaxes(0, 1), strict=True):
        if (valid := plane[~mask]).size and (valid == valid.min()).mean() > DARKEST:
            mask &= plane != valid.min()
    return is_constant


def _compute_quantiles(tiles: np.ndarray, is_constant: np.ndarray, q: list[float]) -> np.ndarray:
    """C×len(q), of each channel's pixels outside constant areas, if it has any."""
    planes = zip(tiles.swapaxes(0, 1), is_constant.swapaxes(0, 1), strict=True)
    return np.stack([np.quantile(x if mask.all() else x[~mask], q) for x, mask in planes])


def _select_blocks(is_constant: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The blocks to measure, and their valid pixels. A wholly constant channel is ignored."""
    is_valid = _split_blocks(~is_constant | is_constant.all((0, 2, 3), keepdims=True))
    fractions = is_valid.mean((2, 3)).min(1)
    if not fractions.any():
        return fractions == 0, np.ones_like(is_valid)
    # Inside a narrow mask, most blocks overlap its edge.
    selected = fractions >= min(MIN_VALID_FRACTION, np.median(fractions[fractions > 0]))
    return selected, is_valid[selected]


def _split_blocks(tiles: np.ndarray) -> np.ndarray:
    """N×C×BLOCK×BLOCK blocks that overlap by half."""
    windows = sliding_window_view(tiles, (BLOCK, BLOCK), axis=(2, 3))
    blocks = np.moveaxis(windows[:, :, :: BLOCK // 2, :: BLOCK // 2], 1, 3)
    return blocks.reshape(-1, *blocks.shape[3:])


def _coefficients(blocks: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    """Each block's cosine coefficients, with the mean and the variance of its valid pixels."""
    means = blocks.mean((2, 3), np.float64, keepdims=True, where=is_valid)
    detail = (blocks - means) * is_valid / np.sqrt(is_valid.mean((2, 3), keepdims=True))
    cosines = cosine_matrix(BLOCK, 1, device=torch.device("cpu")).double().numpy()
    return cosines @ (means + detail) @ cosines.T


def _groups(levels: np.ndarray) -> list[np.ndarray]:
    """Bright blocks are few in a microscope's picture but have most noise, so get small groups."""
    count = max(1, min(GROUPS, len(levels) // GROUP_SIZE))
    edges = len(levels) * (1 - np.linspace(1, 0, count + 1)[1:-1] ** 1.5)
    return np.split(levels.argsort(kind="stable"), edges.astype(int))


def _flat_mean(power: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, float]:
    """The mean power of the flattest blocks, and the mean of their `values`."""
    whitened = power / (np.median(power, axis=0) + NO_VARIANCE)
    mean, value = np.zeros(power.shape[1:]), 0.0
    for chooser, measured in (_HALVES, _HALVES[::-1]):
        order = whitened[..., chooser & _COARSE].sum((1, 2)).argsort(kind="stable")
        flat = order[: 1 + int(FLAT_IN_GROUP * len(order))]
        mean += measured * power[flat].mean(0)
        value += values[flat].mean() / 2
    return mean, value


def _variances(power: np.ndarray, levels: np.ndarray, grid: np.ndarray) -> tuple[np.ndarray, float]:
    """One channel's variance at the levels of `grid`, up to a factor, and where it would end."""
    groups = _groups(levels)
    flat, knots = map(
        np.array, zip(*(_flat_mean(power[g], levels[g]) for g in groups), strict=True)
    )
    spectrum = np.average(flat, axis=0, weights=list(map(len, groups))) + NO_VARIANCE
    # Listen to the frequencies at which other blocks have little more than the flat ones.
    trust = np.minimum(spectrum / (power.mean(0) + NO_VARIANCE), 1) ** 4 * _DETAIL
    variances = (flat / spectrum * trust).sum((1, 2, 3)) / trust.sum() * spectrum.mean()
    # Pixels are brighter and darker than any block, and there photon noise goes on in a line.
    # Knots that lie close together, beside the noise, say little of its slope.
    spread = knots - knots.mean()
    slope = max(0, spread @ variances / (spread @ spread + 0.01 * variances.mean() + NO_VARIANCE))
    beyond = grid - grid.clip(knots.min(), knots.max())
    curve = (np.interp(grid, knots, variances) + slope * beyond).clip(min=0)
    return curve, knots[0] - min(variances[0] / (slope + NO_VARIANCE), FAR)


def _from_fine_detail(power: np.ndarray, weights: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """A smear along the rows shows even in the finest detail down the columns, and vice versa."""
    groups = _groups(levels)
    means, shares = zip(*(_flat_mean(power[g], weights[g]) for g in groups), strict=True)
    shares *= np.array(list(map(len, groups)))
    flat = _in_bands(np.average(means, axis=0, weights=shares))
    down, across = flat[:, :, _FINE_BANDS].mean(2), flat[:, _FINE_BANDS].mean(1)
    corner = flat[:, _FINE_BANDS, _FINE_BANDS].mean((1, 2), keepdims=True)
    return np.minimum(down[:, :, None] * across[:, None] / (corner + NO_VARIANCE), flat)


def _flat_to_model(noisy: np.ndarray, removed: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The blocks of which the built-in model keeps least."""
    kept, taken = (np.square(s)[..., _DETAIL].sum((1, 2)) for s in (noisy - removed, removed))
    order = (kept / (taken + NO_VARIANCE)).argsort(kind="stable")
    return order[: 1 + np.searchsorted(weights[order].cumsum(), FLAT_TO_MODEL * weights.sum())]


def _from_model(noisy: np.ndarray, removed: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The spectrum that the built-in model acts on.

    The best denoiser's error is uncorrelated with its input. So what it removes has the same
    covariance with its input as the noise has, though it removes only a part of the noise.
    """
    return _in_bands(np.average(noisy * removed, axis=0, weights=weights))


def _kurtosis(noisy: np.ndarray, weights: np.ndarray) -> np.ndarray:
    second, fourth = (np.average(noisy[..., ~_COARSE] ** n, 0, weights) for n in (2, 4))
    return (fourth / (second**2 + NO_VARIANCE)).mean(1)


def _in_bands(spectra: np.ndarray) -> np.ndarray:
    """A block's mean tells nothing of the noise, so it takes the lesser of its neighbours."""
    spectra[:, 0, 0] = np.minimum(spectra[:, 0, 1], spectra[:, 1, 0])
    sums = np.add.reduceat(np.add.reduceat(spectra, BAND_STARTS, axis=1), BAND_STARTS, axis=2)
    return sums / _BAND_SIZES
