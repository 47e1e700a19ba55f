"""What `fetch` found: every image by content, with its scene and its side of the split."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from aurora.base.files import read_json, write_json
from aurora.data.references import Reference
from aurora.images.ranges import ValueRange
from aurora.images.scaling import Scaling

#: A catalogue whose entries all have a clean side and no more than these fields has version 1.
FORMAT_VERSION = 2
_FIELDS_OF_1 = {"source", "name", "scene", "split", "files", "height", "width", "deep", "notes"}

Split = Literal["train", "validation", "test"]
#: From the least held out to the most.
SPLITS: tuple[Split, ...] = get_args(Split)


@dataclass(frozen=True)
class Found:
    """An image, a pair or the frames of a scene as a source offers them, not yet opened."""

    name: str
    scene: str
    split: Split
    clean: Path | None
    noisy: Path | None = None
    #: In place of those: a file for each frame, or one stack of them.
    frames: tuple[Path, ...] = ()
    #: Whether its split comes from a hash of its scene, and not from a list or a folder's name.
    hashed: bool = False

    @property
    def paths(self) -> dict[str, Path]:
        sides = {"clean": self.clean, "noisy": self.noisy}
        frames = {f"frame {number}": path for number, path in enumerate(self.frames, 1)}
        return {column: path for column, path in sides.items() if path} | frames

    @property
    def path(self) -> Path:
        """The file that stands for it: the clean one, or else the first."""
        return self.clean or self.noisy or self.frames[0]


class Band(NamedTuple):
    """The part of a picture that is validated on, while the rest is trained on."""

    axis: Literal["rows", "columns", "pages"]
    start: int
    stop: int


@dataclass(frozen=True)
class Entry:
    """What was found, once it is checked. It holds no path, so projects can move."""

    source: str
    name: str
    scene: str
    split: Split
    #: Names in the project's image cache, by column: "clean", "noisy", both, or "frame 1" and on.
    files: dict[str, str]
    height: int
    width: int
    #: Whether the pixels have more than eight bits.
    deep: bool
    #: What `fetch` did about it, or let pass, in words that many images may share.
    notes: list[str] = field(default_factory=list)
    #: How many different pictures a stack holds. The frames of one count once.
    pages: int = 1
    #: How many frames there are of each, if it is frames.
    frames: int = 0
    #: None for grey and colour pictures, unless `prepare.channels` is to be found from them.
    channels: int | None = None
    #: Black and white of "clean", "noisy" or "frames". Empty if 16 bits hold them as they are.
    ranges: dict[str, list[Any]] = field(default_factory=dict)
    #: How those were chosen, for all pictures of its source.
    scaling: Scaling = field(default_factory=Scaling)
    #: A picture with a band has two entries: one to train on, and one to validate on.
    band: Band | None = None

    @property
    def reference(self) -> Reference:
        return Reference.among(self.files)

    @property
    def file(self) -> str:
        """The file that stands for it: the clean one, or else the first."""
        return next(iter(self.files.values()))

    @property
    def planes(self) -> list[int]:
        """Those of its pages that are on its side of the split."""
        return [page for part in self._own("pages", self.pages) for page in range(*part)]

    @property
    def areas(self) -> list[tuple[slice, slice]]:
        """The rows and columns of each page that are on its side of the split."""
        return [
            (slice(*rows), slice(*columns))
            for rows in self._own("rows", self.height)
            for columns in self._own("columns", self.width)
        ]

    def range_of(self, column: str) -> ValueRange | None:
        return ValueRange.of(self.ranges[column]) if self.ranges else None

    def _own(self, axis: str, length: int) -> list[tuple[int, int]]:
        if not self.band or self.band.axis != axis:
            return [(0, length)]
        _, start, stop = self.band
        parts = [(start, stop)] if self.split == "validation" else [(0, start), (stop, length)]
        return [(first, last) for first, last in parts if first < last]


def save_catalogue(entries: list[Entry], path: Path) -> None:
    # Without its defaults, a catalogue has the bytes that DVC knows from earlier releases.
    defaults = vars(Entry("", "", "", "train", {}, 0, 0, False))
    optional = defaults.keys() - _FIELDS_OF_1 | {"notes"}
    rows = [
        {k: value for k, value in vars(e).items() if k not in optional or value != defaults[k]}
        for e in entries
    ]
    for row in rows:
        if "scaling" in row:
            row["scaling"] = row["scaling"].to_json()
    is_new = any(row.keys() - _FIELDS_OF_1 or "clean" not in row["files"] for row in rows)
    write_json(path, {"format_version": FORMAT_VERSION if is_new else 1, "entries": rows})


def load_catalogue(path: Path) -> list[Entry]:
    parsers: dict[str, Callable[[Any], Any]] = {"band": Band._make, "scaling": Scaling.from_json}
    return [
        Entry(**row | {key: parse(row[key]) for key, parse in parsers.items() if key in row})
        for row in read_json(path)["entries"]
    ]


def summarise(entries: Iterable[Entry]) -> dict[str, dict[str, Any]]:
    """For each source, its `images` and `scenes` by split, and how many images have each note."""
    by_source = defaultdict(list)
    for entry in entries:
        by_source[entry.source].append(entry)
    return {
        source: {
            "images": Counter(entry.split for entry in own),
            "scenes": Counter(split for split, _ in {(entry.split, entry.scene) for entry in own}),
            "notes": Counter(note for entry in own for note in entry.notes),
        }
        for source, own in sorted(by_source.items())
    }
