"""Whether a noisy picture is its clean one, degraded, and nothing else.

Each test needs evidence of a fault, so a pair that is too flat or too noisy to judge passes.
"""

from collections import Counter
from typing import Literal

import numpy as np

from aurora.images.pixels import to_unit, white
from aurora.images.planes import correlation, detail, overview
from aurora.sources.alignment import misplacement, share_shapes, windows
from aurora.sources.grain import SOFTER, compare_grain

Fault = Literal[
    "shifted", "turned", "unrelated", "identical", "swapped", "exposure", "depth", "changed"
]
#: Each fault of a pair, with the words that go between the names of its noisy and clean files.
Findings = dict[str, str]

#: A smaller pair has too few pixels to judge by.
LEAST_SIDE = 16
#: The largest ratio of mean brightness that passes: two thirds of a stop, after sRGB's curve.
EXPOSURE_RATIO = 1.25
#: From this ratio on, the cause is rather 12 or 8 bits stored in 16.
DEPTH_RATIO = 12
IDENTICAL = "is identical to"


def judge(noisy: np.ndarray, clean: np.ndarray) -> Findings:
    """Both are on the scale of their types."""
    if noisy.shape[:2] != clean.shape[:2] or min(clean.shape[:2]) < LEAST_SIDE:
        return {}
    overviews = overview(noisy), overview(clean)
    if np.abs(overviews[0] - overviews[1]).max() < 1e-6 and _same(noisy, clean):
        # Noise may well leave no trace on a burnt-out or black tile.
        return {"identical": IDENTICAL} if np.ptp(overviews[1]) else {}
    if _painted_over(*overviews):
        return {}
    parts = windows(noisy, clean, overviews[1])
    return (
        misplacement(parts, overviews, clean.shape)
        or _exposure(noisy, clean)
        or compare_grain(parts, (noisy, clean))
    )


def judge_frame(frame: np.ndarray, first: np.ndarray) -> Findings:
    """Like `judge`, for two pictures that are equally noisy."""
    if min(first.shape[:2]) < LEAST_SIDE:
        return {}
    overviews = overview(frame), overview(first)
    parts = windows(frame, first, overviews[1])
    findings = misplacement(parts, overviews, first.shape)
    if "unrelated" in findings and share_shapes(overviews):
        findings = {}
    return findings or _exposure(frame, first)


def faults_of(source: list[Findings]) -> list[Findings]:
    """The faults of each pair, in the light of the others.

    Where most pairs have plainly lost detail, so has the odd one that looks swapped. And where
    nearly all have, the odd one that looks shifted was shaken.
    """
    counts = Counter(kind for findings in source for kind in findings)
    excused = {SOFTER}
    if counts[SOFTER] > counts["swapped"]:
        excused.add("swapped")
    if counts[SOFTER] > max(len(source) / 2, 10 * counts["shifted"]):
        excused.add("shifted")
    return [{k: text for k, text in findings.items() if k not in excused} for findings in source]


def _same(noisy: np.ndarray, clean: np.ndarray) -> bool:
    rows = zip(noisy, clean, strict=True)
    return all(np.allclose(to_unit(one), to_unit(other), rtol=0, atol=1e-6) for one, other in rows)


def _painted_over(noisy: np.ndarray, clean: np.ndarray) -> bool:
    """Whether a fair part of the detail is exactly the same, as around a hole to be inpainted."""
    same = noisy == clean
    if same.mean() < 0.02:
        return False
    edges = detail(clean)
    strong = np.abs(edges) > np.abs(edges).mean()
    untouched = same[1:-1, 1:-1] & same[2:, 1:-1] & same[1:-1, 2:] & (detail(noisy) == edges)
    return bool((untouched & strong).sum() > 0.1 * strong.sum())


def _exposure(noisy: np.ndarray, clean: np.ndarray) -> Findings:
    level = max(1 / white(side.dtype) if side.dtype.kind == "u" else 0 for side in (noisy, clean))
    down, across = (max(1, side // 48) for side in clean.shape[:2])
    # Channel by channel, since that is how noise is clipped.
    one, other = np.broadcast_arrays(*(to_unit(side[::down, ::across]) for side in (noisy, clean)))

    def differ(one: np.ndarray, other: np.ndarray) -> bool:
        low, high = sorted([float(one.mean()), float(other.mean())])
        if high < EXPOSURE_RATIO * max(low, 0) + 2 * level:
            return False
        # Noise that is clipped at black raises the mean, by up to 0.7 of what remains of it.
        noise = one.std() * np.sqrt(max(0, 1 - correlation(one, other) ** 2))
        return bool(high - low > 0.8 * noise)

    if not differ(one, other):
        return {}
    # Pixels that were lost to black or white say nothing of the exposure.
    kept = (one != 0) & (one != 1)
    if kept.any() and not differ(one[kept], other[kept]):
        return {}
    low, high = sorted([float(one.mean()), float(other.mean())])
    if low <= 0:
        return {"exposure": "is far apart in exposure (one side is black) from"}
    change = f"{high / low:.1f} times {'brighter' if one.mean() > other.mean() else 'darker'}"
    if high > DEPTH_RATIO * low:
        return {"depth": f"has another bit depth or exposure: it is {change} than"}
    return {"exposure": f"has another exposure: it is {change} than"}
