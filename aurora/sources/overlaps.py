"""Finding images that share a region, without comparing all pairs.

Sorting brings similar landmark descriptors together. Each such pair votes for a translation between
its two images, and a translation with enough votes is verified on all their landmarks.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from aurora.sources.landmarks import LANDMARK, MARGIN, NORMALIZED_LEVEL, Signature

#: The descriptors are sorted once for each of these rotations of their bits.
BIT_ROTATIONS = range(0, 64, 8)
#: In each order, a landmark is compared with this many successors.
NEIGHBOR_COUNT = 3
#: Hamming distances, of 64 bits, for a vote and in verification.
MAX_VOTE_DISTANCE, MAX_MATCH_DISTANCE = 9, 16
MIN_VOTE_COUNT = 2
#: In pixels of a level.
POSITION_TOLERANCE = 1.25
#: An overlap matches this fraction of the landmarks that lie in it.
MIN_MATCH_FRACTION = 0.4
#: Each match scores the bits by which its distance is below `MAX_MATCH_DISTANCE`.
MIN_MATCH_SCORE = 44


class Alignment(NamedTuple):
    """A translation that maps positions in one image to those in another, at one level."""

    first: int
    second: int
    level: int
    row_offset: float
    column_offset: float


def find_overlap_groups(signatures: Sequence[Signature]) -> list[list[int]]:
    """Return the indices of each set of images that are connected by overlaps."""
    groups = scipy.cluster.hierarchy.DisjointSet(range(len(signatures)))
    for alignment in SignatureIndex(signatures).propose_alignments():
        first, second = signatures[alignment.first], signatures[alignment.second]
        if not (
            _is_whole_frame(first, second, alignment)
            or groups.connected(alignment.first, alignment.second)
        ) and verify_alignment(first, second, alignment):
            groups.merge(alignment.first, alignment.second)
    return sorted(sorted(group) for group in groups.subsets() if len(group) > 1)


class SignatureIndex:
    """The landmarks of many images, by level."""

    def __init__(self, signatures: Sequence[Signature]) -> None:
        self.signatures = signatures
        # As bytes, because NumPy concatenates many structured arrays slowly.
        landmarks = np.frombuffer(b"".join(own.landmarks.tobytes() for own in signatures), LANDMARK)
        owners = np.repeat(np.arange(len(signatures)), [len(own.landmarks) for own in signatures])
        masks = {int(level): landmarks["level"] == level for level in np.unique(landmarks["level"])}
        self._levels = {level: (landmarks[mask], owners[mask]) for level, mask in masks.items()}

    def propose_alignments(self) -> Iterator[Alignment]:
        """Yield likely translations between its own images, at their native scale."""
        for level, (landmarks, owners) in self._levels.items():
            if level != NORMALIZED_LEVEL:
                first, second = _find_similar_pairs(landmarks["descriptor"].copy(), owners)
                positions = _get_positions(landmarks)
                offsets = positions[:, second] - positions[:, first]
                yield from _count_votes(owners[first], owners[second], offsets, level)

    def has_overlap(self, query: Signature) -> bool:
        """Return whether `query` shares a region with one of its images."""
        for level, (landmarks, owners) in self._levels.items():
            if not len(own := query.landmarks[query.landmarks["level"] == level]):
                continue
            descriptors = landmarks["descriptor"].copy()
            matches = [
                np.flatnonzero(np.bitwise_count(descriptors ^ descriptor) <= MAX_VOTE_DISTANCE)
                for descriptor in own["descriptor"]
            ]
            rows, columns = np.concatenate(matches), np.repeat(own, list(map(len, matches)))
            offsets = _get_positions(columns) - _get_positions(landmarks[rows])
            for alignment in _count_votes(owners[rows], np.zeros_like(rows), offsets, level):
                if verify_alignment(self.signatures[alignment.first], query, alignment):
                    return True
        return False


def verify_alignment(first: Signature, second: Signature, alignment: Alignment) -> bool:
    """Return whether the landmarks agree throughout the region that the images would share."""
    offset = np.array([alignment.row_offset, alignment.column_offset], np.float32)
    positions, descriptors = _select_inside(first, second, alignment.level, offset)
    other_positions, other_descriptors = _select_inside(second, first, alignment.level, -offset)
    distances = np.abs(positions[:, :, None] + offset[:, None, None] - other_positions[:, None])
    rows, columns = np.nonzero(distances.max(0) <= POSITION_TOLERANCE)
    bit_counts = np.bitwise_count(descriptors[rows] ^ other_descriptors[columns])
    scores = MAX_MATCH_DISTANCE - bit_counts[bit_counts <= MAX_MATCH_DISTANCE]
    possible_count = min(len(descriptors), len(other_descriptors))
    return scores.sum() >= MIN_MATCH_SCORE and len(scores) >= MIN_MATCH_FRACTION * possible_count


def _is_whole_frame(first: Signature, second: Signature, alignment: Alignment) -> bool:
    """Whether the frames coincide. They may then share only a watermark or a sensor's pattern."""
    is_centered = max(abs(alignment.row_offset), abs(alignment.column_offset)) <= 0.5
    return is_centered and (first.height, first.width) == (second.height, second.width)


def _select_inside(
    source: Signature, target: Signature, level: int, offset: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the 2×N positions and the descriptors of the landmarks that map into `target`."""
    landmarks = source.landmarks[source.landmarks["level"] == level]
    positions = _get_positions(landmarks)
    mapped, shape = positions + offset[:, None], np.array(target.get_level_shape(level))[:, None]
    is_inside = ((mapped >= MARGIN - 1) & (mapped <= shape - MARGIN)).all(0)
    return positions[:, is_inside], landmarks["descriptor"][is_inside]


def _get_positions(landmarks: np.ndarray) -> np.ndarray:
    return np.array([landmarks["row"], landmarks["column"]], np.float32)


def _count_votes(
    first: np.ndarray, second: np.ndarray, offsets: np.ndarray, level: int
) -> Iterator[Alignment]:
    """Each vote is a pair of image indices and a column of the 2×N `offsets`."""
    # No bin has its edge at a multiple of half a pixel, where exact offsets lie.
    bins = np.floor(offsets / 2 + 0.4).astype(np.int64) % 2**10
    keys = (first * (second.max(initial=0) + 1) + second) << 20 | bins[0] << 10 | bins[1]
    _, examples, labels, counts = np.unique_all(keys)
    means = [np.bincount(labels, axis) / counts for axis in offsets]
    columns = first[examples], second[examples], np.full_like(counts, level), *means
    rows = zip(*(column[counts >= MIN_VOTE_COUNT].tolist() for column in columns), strict=True)
    return map(Alignment._make, rows)


def _find_similar_pairs(
    descriptors: np.ndarray, owners: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and higher indices of similar descriptors that have different owners."""
    count, pair_keys = len(descriptors), []
    index_mask = np.uint64(2 ** count.bit_length() - 1)
    for bits in BIT_ROTATIONS:
        rotated = descriptors << np.uint64(bits) | descriptors >> np.uint64(-bits % 64)
        # The index in the low bits makes the order the same on every machine.
        keys = np.sort(rotated & ~index_mask | np.arange(count, dtype=np.uint64))
        order = (keys & index_mask).astype(np.intp)
        ordered = descriptors[order]
        for gap in range(1, NEIGHBOR_COUNT + 1):
            distances = np.bitwise_count(ordered[gap:] ^ ordered[:-gap])
            similar = np.flatnonzero(distances <= MAX_VOTE_DISTANCE)
            low, high = np.sort([order[similar], order[similar + gap]], axis=0)
            pair_keys.append((low * count + high)[owners[low] != owners[high]])
    return np.divmod(np.unique_counts(np.concatenate(pair_keys)).values, count)
