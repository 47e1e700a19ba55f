"""Finding pictures that look the same, whatever their format, size, depth, exposure or turn."""

from base64 import b64decode, b64encode

import numpy as np
import scipy

from aurora.images.planes import detail, overview, shrink, turns
from aurora.sources.neighbours import close_pairs

SIDE = 18
#: The detail of twins correlates this well, both as it is and with its contrast levelled. The one
#: would pass two pictures for a bright mark that they share, and the other for a vignette.
LIKENESS, LEVELLED_LIKENESS = 0.85, 0.75
#: So many look-alikes may only share a frame, such as a round dish or a field stop.
CROWD = 8
#: Noise correlates less than this with itself two places on. What a frame holds correlates more.
SMOOTHNESS = 0.25
#: A smaller part of a sketch than this is lost in the rounding of its picture.
NEGLIGIBLE = 0.002
#: With fewer marks than this, a sketch could be of many things.
LEAST_MARKS = 40
#: Pairs that are compared at once, which bounds the memory.
BATCH = 4096


def sketch(pixels: np.ndarray) -> str:
    """A thumbnail of the picture's brightness, as text; empty if it has next to no detail."""
    plane = shrink(overview(pixels), SIDE)
    marks = np.abs(detail(plane))
    if marks.max() <= 1e-5 * abs(plane).max() or (marks > 0.01 * marks.max()).sum() < LEAST_MARKS:
        return ""
    levels = (plane - plane.min()) / np.ptp(plane) * 65535
    return b64encode(levels.round().astype("<u2").tobytes()).decode()


def thumbnail(text: str) -> np.ndarray:
    """A sketch as a plane, from 0 to 1."""
    return _unpack([text])[0]


def likeness(one: str, other: str) -> float:
    """The correlation of two sketches' detail: under 0.3 for unrelated pictures."""
    if not (one and other):
        return 0.0
    first, second = _unit(detail(_unpack([one, other])))
    return float(np.vdot(first, second))


def find_twins(sketches: list[str]) -> list[tuple[int, int]]:
    """Pairs of places in the list, enough to connect the twins. The time grows as n log n."""
    usable = np.flatnonzero(list(map(bool, sketches)))
    if len(usable) < 2:
        return []
    planes = _unpack([sketches[index] for index in usable])
    pairs = _look_alikes(planes)
    graph = scipy.sparse.coo_array((np.ones(len(pairs)), pairs.T), shape=(len(planes),) * 2)
    _, labels = scipy.sparse.csgraph.connected_components(graph, directed=False)
    for label in np.flatnonzero(np.bincount(labels) >= CROWD):
        crowd = np.flatnonzero(labels == label)
        own = _without_frame(planes[crowd])
        smoothness = _dot(own[:, 2:], own[:, :-2]) + _dot(own[:, :, 2:], own[:, :, :-2])
        if np.median(smoothness) / 2 > SMOOTHNESS:
            pairs = np.concatenate([pairs[labels[pairs[:, 0]] != label], crowd[_look_alikes(own)]])
    return [(first, second) for first, second in usable[pairs].tolist()]


def _look_alikes(planes: np.ndarray) -> np.ndarray:
    marks = _unit(detail(planes))
    typical = np.quantile(np.abs(marks), 0.4, (1, 2), keepdims=True).clip(min=0.001)
    levelled = _unit(np.tanh(marks / typical))
    candidates = close_pairs(levelled)
    alike = np.zeros(len(candidates), bool)
    for start in range(0, len(candidates), BATCH):
        first, second = candidates[start : start + BATCH].T
        plain, even = (_by_turn(kind[first], kind[second]) for kind in (marks, levelled))
        alike[start : start + BATCH] = ((plain > LIKENESS) & (even > LEVELLED_LIKENESS)).any(0)
    return candidates[alike]


def _without_frame(planes: np.ndarray) -> np.ndarray:
    """What each has of its own, once all are turned like the first."""
    planes = _unit(planes)
    best = _by_turn(np.broadcast_to(planes[0], planes.shape), planes).argmax(0)
    planes = np.choose(best[:, None, None], turns(planes))
    frame = np.median(planes, 0) * SIDE
    # A burst's frames also differ in tone, and by a slight shift.
    terms = np.array([frame**0, frame, frame**2, frame**3, *np.gradient(frame)])
    basis, _ = np.linalg.qr(terms.reshape(len(terms), -1).T)
    own = planes - (planes.reshape(len(planes), -1) @ basis @ basis.T).reshape(planes.shape)
    return _unit(own * (np.linalg.norm(own, axis=(1, 2), keepdims=True) > NEGLIGIBLE))


def _by_turn(ones: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.array([_dot(ones, turned) for turned in turns(others)])


def _unpack(sketches: list[str]) -> np.ndarray:
    levels = np.frombuffer(b"".join(map(b64decode, sketches)), "<u2")
    return levels.reshape(-1, SIDE, SIDE) / np.float32(65535)


def _dot(ones: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.einsum("nij,nij->n", ones, others)


def _unit(planes: np.ndarray) -> np.ndarray:
    centred = planes - planes.mean((1, 2), keepdims=True)
    return centred / np.linalg.norm(centred, axis=(1, 2), keepdims=True).clip(min=1e-9)
