"""What the name of a file says of its scene, and of when it was taken."""

import re
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

#: Numbers that count the parts or the takes of one scene, by their own word: `_crop3`, `_t003`.
MARKED = re.compile(
    r"[-_. ]+(?:crop|patch|tile|block|frame|slice|plane|channel|burst|shot|take|rep|time)[-_ ]?\d+"
    r"(?:[-_x]\d+)*(?:_cover)?(?![a-z\d])"
    r"|[-_. ]+(?:[tz]|ch|row|col)\d+(?:(?:[tzc]|ch)\d+)*(?![a-z\d])"
    r"|[-_. ]+(?:[xy]\d+[-_]?[xy]\d+|r\d+[-_]?c\d+)(?![a-z\d])"
    r"|[-_. ]+(?:iso[-_ ]?|[cf])\d+$",
    re.IGNORECASE,
)
#: A last number with no word: a crop in `chair_11`, but just the next picture in `holiday_11`.
BARE = re.compile(r"(.*?[^-_. ])[-_. ]+\d{1,6}")
#: After one of these words, a number counts pictures or scenes.
COUNTING_WORD = re.compile(
    r"(?:^|[^a-z])(?:(?:mv)?img|im|mg|image|photo|foto|bild|pic|picture|pict|dsc[a-z]?|pxl|scan|"
    r"snap|capture|screenshot|file|untitled|scene|sample|specimen|fov|field|view|pos|position|"
    r"roi|cell|well|series|batch|pair|frame|patch|crop|tile|shot|data|train|val|test)s?$",
    re.IGNORECASE,
)
#: The cameras' standard (DCF): any four capitals, digits or underscores, and a count.
CAMERA = re.compile(r"(?:[A-Z_][A-Z\d_]{2}|[1-9]\d\d)_\d{4}")
#: SIDD's folders: the capture, the scene, the phone, ISO, shutter, light and brightness.
SIDD = re.compile(r"\d{4}_(\d{3})_\w\w_\d{5}_\d{5}_\d{4}_[LNH]")
_DATE = r"(?<!\d)((?:19|20)\d\d)[-_.:]?(0[1-9]|1[0-2])[-_.:]?([0-3]\d)"
TIME = re.compile(_DATE + r"(?:[-_ T]| at )?(\d\d)[-_.:]?(\d\d)[-_.:]?(\d\d)")
#: A date or a time that the last number is part of, or follows.
DATED = re.compile(_DATE + r"(?:[-_.: T\d]| at )*$")


class Family(NamedTuple):
    #: What the names of one scene share.
    stem: str
    #: Whether the name itself says that its number is no count of scenes.
    certain: bool


def family_of(name: str, is_folder: bool) -> Family | None:
    """A folder is taken for a scene already, unless its name says otherwise."""
    if sidd := SIDD.match(name):
        return Family(f"scene {sidd[1]}", True)
    if (stem := MARKED.sub("", name)) != name:
        return Family(stem, True) if stem and not COUNTING_WORD.fullmatch(stem) else None
    bare = BARE.fullmatch(name)
    if is_folder or not bare or CAMERA.fullmatch(name) or DATED.search(name):
        return None
    return None if COUNTING_WORD.search(bare[1]) else Family(bare[1], False)


def seconds_in(text: str) -> float | None:
    """The time in an EXIF tag or a name such as `PXL_20240131_120005123`, on a steady scale."""
    if found := TIME.search(text):
        year, month, day, hour, minute, second = map(int, found.groups())
        with suppress(ValueError):
            moment = datetime(year, month, day, hour, minute, second)
            return (moment - datetime.min).total_seconds()
    return None
