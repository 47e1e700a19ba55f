"""Which pictures belong together. The surest evidence goes first, and checks the less sure."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import pairwise
from statistics import median

from aurora.sources.listing import public_scenes
from aurora.sources.names import Family, family_of, seconds_in
from aurora.sources.pictures import GROUPED, Picture
from aurora.sources.shares import folded
from aurora.sources.twins import likeness

#: The longest gap between two frames of a burst, by a clock that shows whole seconds.
BURST_SECONDS = 2
#: A time in a name may be that of an export, so the frames must also be this much alike.
BURST_LIKENESS = 0.35
#: So few pictures are taken for crops or frames on weak evidence.
FEW = 8
#: Where this many names are each numbered, the numbers count within scenes. Where fewer are, as
#: in `cat_001` to `cat_500` and `dog_001` to `dog_500`, they count the scenes.
MANY_NAMES = 4


class Scenes:
    """Sets of pictures that can be joined. A picture notes the reasons why it was."""

    def __init__(self, pictures: list[Picture]) -> None:
        self.members = {picture: [picture] for picture in pictures}
        self.totals = Counter(picture.source for picture in pictures)

    def join(self, pictures: list[Picture], reason: str | None = None) -> None:
        largest, *others = sorted(self._sets(pictures), key=len, reverse=True)
        for other in others:
            largest += other
            self.members |= dict.fromkeys(other, largest)
        if others and reason:
            note = f"{GROUPED} {reason}"
            for picture in pictures:
                # A named set's scenes are listed, so there is nothing to tell of them.
                if picture.source.folders and note not in picture.notes:
                    picture.notes.append(note)

    def would_swamp(self, pictures: list[Picture], share: float, allowance: int = 0) -> bool:
        """Whether joining them would make one scene of more than `share` of a source."""
        sizes = Counter(member.source for scene in self._sets(pictures) for member in scene)
        return any(
            size > max(share * self.totals[source], allowance) for source, size in sizes.items()
        )

    def all(self) -> list[list[Picture]]:
        return self._sets(self.members)

    def _sets(self, pictures: Iterable[Picture]) -> list[list[Picture]]:
        return list({id(self.members[p]): self.members[p] for p in pictures}.values())


def find_scenes(pictures: list[Picture], copies: list[list[Picture]]) -> Scenes:
    """The pictures by scene. Those that are grouped by name take the shared part as their scene."""
    scenes = Scenes(pictures)
    for given in groups(pictures, lambda picture: (picture.place, folded(picture.scene))):
        scenes.join(given)
    for copy in copies:
        scenes.join(copy, "likeness")
    willing = [picture for picture in pictures if picture.may_group]
    listed = public_scenes()
    for known in groups(willing, lambda picture: listed.get(picture.facts[0].file[:64])):
        scenes.join(known, "their public scene")
    own = [picture for picture in willing if picture.source.folders]
    for burst in _bursts(own):
        # A clock that stood still, or a batch export, gives every picture the same time.
        if not scenes.would_swamp(burst, 0.5, FEW):
            scenes.join(burst, "capture time")
    _join_by_name([p for p in own if p.source.folders and not p.source.folders.scene], scenes)
    return scenes


def groups(pictures: Iterable[Picture], key: Callable[[Picture], Hashable]) -> list[list[Picture]]:
    """The sets of two or more that have the same key, other than an empty one."""
    found = defaultdict(list)
    for picture in pictures:
        found[key(picture)].append(picture)
    return [members for shared, members in found.items() if shared and len(members) > 1]


def _bursts(pictures: list[Picture]) -> Iterator[list[Picture]]:
    # By camera; None stands for the times that only a name gives.
    clocks: dict[str | None, list[tuple[float, Picture]]] = defaultdict(list)
    for picture in pictures:
        # A clean side that was averaged from many frames has often lost its EXIF.
        facts = next((side for side in picture.facts if side.taken), None)
        text = facts.taken if facts else picture.found.name.rpartition("/")[2]
        if (time := seconds_in(text)) is not None:
            clocks[facts.camera if facts else None].append((time, picture))
    for camera, frames in clocks.items():
        frames.sort(key=lambda frame: frame[0])
        bursts = [[frames[0][1]]]
        for (before, last), (time, picture) in pairwise(frames):
            sketches = last.facts[0].sketch, picture.facts[0].sketch
            if time - before > BURST_SECONDS or (
                camera is None and likeness(*sketches) < BURST_LIKENESS
            ):
                bursts.append([])
            bursts[-1].append(picture)
        yield from (burst for burst in bursts if len(burst) > 1)


def _join_by_name(pictures: list[Picture], scenes: Scenes) -> None:
    own_names = {picture: picture.scene.rpartition("/")[2] for picture in pictures}
    families = {
        picture: found
        for picture, name in own_names.items()
        if (found := family_of(name, is_folder=picture.found.name != picture.scene))
    }
    for picture in _merely_numbered(families):
        del families[picture]

    def stem(picture: Picture) -> str:
        # A picture whose whole name is a stem is the original of that family's crops.
        return families[picture].stem if picture in families else own_names[picture]

    for family in groups(pictures, lambda picture: folded(stem(picture))):
        names = {(picture.place, folded(own_names[picture])) for picture in family}
        certain = all(families[picture].certain for picture in family if picture in families)
        # `train/cat_1` and `test/cat_1` are two cats, and `cat_500` is one of a class.
        afresh = len({name for _, name in names}) < len(names)
        apart = afresh or (not certain and len(family) > 2 * FEW)
        for members in groups(family, lambda picture: picture.place) if apart else [family]:
            several = len({folded(own_names[picture]) for picture in members}) > 1
            # Where nearly all are tiles of one picture, tiles are the only thing to split by.
            if several and not scenes.would_swamp(members, 0.9 if certain else 0.5):
                scenes.join(members, "name")
                for picture in members:
                    picture.scene = picture.scene.removesuffix(own_names[picture]) + stem(picture)


def _merely_numbered(families: dict[Picture, Family]) -> list[Picture]:
    """Those whose bare numbers seem to count separate pictures."""
    bare = [picture for picture, family in families.items() if not family.certain]
    found = []
    for source in groups(bare, lambda picture: picture.source):
        numbered = groups(source, lambda picture: folded(families[picture].stem))
        # An album stands out by its size among the crops.
        usual = median(map(len, numbered)) if len(numbered) >= MANY_NAMES else 0
        found += [p for members in numbered if len(members) > max(FEW, 3 * usual) for p in members]
    return found
