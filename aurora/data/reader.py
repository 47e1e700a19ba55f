"""One worker's endless, shuffled, augmented stream of one source's patches.

It runs beside training, so it keeps to NumPy: torch would start a second set of OpenMP threads,
and with more of those than cores, training's own slow down by a sixth.
"""

from concurrent.futures import Executor, Future
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from aurora.base.stores import Store
from aurora.data.shards import Patches, Shard, read_shard
from aurora.images.pixels import white
from aurora.images.views import VIEWS

#: Patches are shuffled across this many shards. A reader holds two such windows at most.
WINDOW_SHARDS = 16


@dataclass(frozen=True)
class _Window:
    """Which row of which shard stands at each place of a stretch of the stream."""

    start: int
    shards: np.ndarray
    rows: np.ndarray

    @property
    def stop(self) -> int:
        return self.start + len(self.rows)


class PatchReader:
    """Reads any stretch of the stream, which depends on nothing but the seed and the position.

    Each epoch lays the shards end to end in a new order and gives every worker an equal run of
    rows, so that a worker fetches only its share, and a resumed run needs no saved state.
    """

    def __init__(
        self,
        store: Store,
        shards: list[Shard],
        *,
        size: int,
        seed: int,
        loaders: Executor,
        rank: int = 0,
        workers: int = 1,
        transposing: bool = True,
    ) -> None:
        self._store, self._shards, self._loaders = store, shards, loaders
        self._size, self._seed, self._rank = size, seed, rank
        self._views = [view for view in VIEWS if transposing or not view[0]]
        self._rows = np.array([shard.rows for shard in shards])
        self._share = max(1, int(self._rows.sum()) // workers)
        self._windows_per_epoch = -(-self._share // (WINDOW_SHARDS * int(self._rows.max())))
        self._window = _Window(0, np.empty(0), np.empty(0))
        self._held: dict[int, Future[Patches]] = {}

    def read(self, start: int, count: int) -> Patches:
        """`count` patches, each cropped at random and turned one of eight ways.

        Of a scene's frames, one is drawn as "noisy", and comes with the "mean" of the others.
        """
        random = np.random.default_rng([self._seed, self._rank, start])
        pieces: list[Patches] = []
        position = start
        while position < start + count:
            window = self._enter(position)
            stretch = slice(position - window.start, start + count - window.start)
            shards, rows = window.shards[stretch], window.rows[stretch]
            pieces += [
                self._crop(self._held[shard].result(), rows[shards == shard], random)
                for shard in np.unique(shards)
            ]
            position += len(rows)
        order, first_turn = random.permutation(count), int(random.integers(8))
        joined = {column: np.concatenate([p[column] for p in pieces]) for column in pieces[0]}
        return {
            column: side[order] if column == "profile" else self._turn(side, first_turn, order)
            for column, side in joined.items()
        }

    def _load_crops(self, name: str) -> Patches:
        """Read a shard, with each image column as a view of all its crops: …×top×left×H×W."""
        window = self._size, self._size
        return {
            column: values if column == "profile" else sliding_window_view(values, window, (-2, -1))
            for column, values in read_shard(self._store, name).items()
        }

    def _crop(self, crops: Patches, rows: np.ndarray, random: np.random.Generator) -> Patches:
        offset_count = next(iter(crops.values())).shape[-3]
        top, left = random.integers(offset_count, size=(2, len(rows)))
        if "frames" not in crops:
            return {
                column: values[rows] if column == "profile" else values[rows, :, top, left]
                for column, values in crops.items()
            }
        frames = crops["frames"][rows, :, :, top, left]
        count = frames.shape[1]
        noisy = frames[range(len(rows)), random.integers(count, size=len(rows))]
        # Any one of the others would teach the same as their mean, with more noise in the gradient.
        others = frames.sum(1, dtype=np.float32) - noisy
        return {"noisy": noisy, "mean": others / np.float32((count - 1) * white(frames.dtype))}

    def _turn(self, patches: np.ndarray, first_turn: int, order: np.ndarray) -> np.ndarray:
        """Give each flip or rotation to an equal share of the patches, from `first_turn` on.

        The same copy permutes them, as indexing the result with `order` would.
        """
        turned, views = np.empty_like(patches), self._views
        splits = (np.array_split(values, len(views)) for values in (patches, order.argsort()))
        for turn, (group, indices) in enumerate(zip(*splits, strict=True), first_turn):
            transposed, flips = views[turn % len(views)]
            turned[indices] = np.flip(group, flips).mT if transposed else np.flip(group, flips)
        return turned

    def _enter(self, position: int) -> _Window:
        """Make the window at `position` current, and start fetching the one after it."""
        if not self._window.start <= position < self._window.stop:
            self._window = self._window_at(position)
            upcoming = self._window_at(self._window.stop)
            wanted = [*np.unique(self._window.shards), *np.unique(upcoming.shards)]
            if len(self._shards) > 2 * WINDOW_SHARDS:
                self._held = {shard: self._held[shard] for shard in wanted if shard in self._held}
            for shard in wanted:
                if shard not in self._held:
                    name = self._shards[shard].name
                    self._held[shard] = self._loaders.submit(self._load_crops, name)
        return self._window

    def _window_at(self, position: int) -> _Window:
        epoch, offset = divmod(position, self._share)
        edges = np.arange(self._windows_per_epoch + 1) * self._share // self._windows_per_epoch
        index = int(np.searchsorted(edges, offset, side="right"))
        order = np.random.default_rng([self._seed, epoch]).permutation(len(self._shards))
        starts = np.concatenate([[0], np.cumsum(self._rows[order])])
        places = (self._rank * self._share + np.arange(edges[index - 1], edges[index])) % starts[-1]
        np.random.default_rng([self._seed, epoch, self._rank, index]).shuffle(places)
        slots = np.searchsorted(starts, places, side="right") - 1
        start = epoch * self._share + int(edges[index - 1])
        return _Window(start, order[slots], places - starts[slots])
