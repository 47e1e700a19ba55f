"""The split of scenes by a hash of their names."""

import unicodedata
from collections.abc import Container
from dataclasses import dataclass

from aurora.base.files import seed_from
from aurora.data.catalogue import Split


def folded(name: str) -> str:
    """The same for every spelling of a name, whatever its letter case and file system."""
    return unicodedata.normalize("NFC", name).casefold()


def scene_position(scene: str) -> float:
    """A fixed place in [0, 1) for each scene, so that adding images moves no old ones."""
    return seed_from(folded(scene)) / 2**63


@dataclass(frozen=True)
class Shares:
    validation: float = 0
    test: float = 0

    def split_of(self, scene: str) -> Split:
        position = scene_position(scene)
        if position < self.validation:
            return "validation"
        return "test" if position >= 1 - self.test else "train"

    def without(self, sides: Container[Split | None]) -> "Shares":
        return Shares(
            self.validation * ("validation" not in sides), self.test * ("test" not in sides)
        )
