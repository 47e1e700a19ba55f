"""Which of many square planes point much the same way, without comparing all pairs."""

import numpy as np

from aurora.images.planes import turns

#: Each plane gets a code of this many bytes, a bit for its sign along each random direction.
CODE_BYTES = 32
#: In each of `CODE_BYTES` orders of the codes, each is compared with this many that follow.
NEIGHBOURS = 6
#: At a correlation of 0.75, 59 bits differ, give or take 7. Between unrelated planes, 128 do.
MAX_DIFFERING_BITS = 76


def close_pairs(planes: np.ndarray) -> np.ndarray:
    """Two places in `planes` to a row, whose codes are close after some flip or turn.

    When the codes are sorted by a stretch of their bits, close ones often fall side by side.
    """
    count = len(planes)
    normals = np.random.default_rng(0).standard_normal(
        (8 * CODE_BYTES, *planes.shape[1:]), np.float32
    )
    codes = np.concatenate(
        [
            np.packbits(planes.reshape(count, -1) @ turned.reshape(len(normals), -1).T > 0, axis=1)
            for turned in turns(normals)
        ]
    )
    words = np.ascontiguousarray(codes.view(np.uint64).T)
    found = []
    for start in range(CODE_BYTES):
        stretch = codes.take(range(start, start + 4), axis=1, mode="wrap").view(">u4").ravel()
        # With its place in the low bits, each key is unique, and the order the same everywhere.
        keys = stretch.astype(np.uint64) << 32 | np.arange(len(codes), dtype=np.uint64)
        order = (np.sort(keys) & 0xFFFFFFFF).astype(np.intp)
        ordered = words.take(order, axis=1)
        for gap in range(1, NEIGHBOURS + 1):
            differing = np.bitwise_count(ordered[:, gap:] ^ ordered[:, :-gap]).sum(0, np.uint16)
            close = np.flatnonzero(differing <= MAX_DIFFERING_BITS)
            first, second = np.sort([order[close] % count, order[close + gap] % count], axis=0)
            found.append(np.unique((first * count + second)[first != second]))
    return np.stack(np.divmod(np.unique(np.concatenate(found)), count), axis=1)
