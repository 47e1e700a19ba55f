"""The data sets that `fetch.datasets` may name."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from aurora.data.catalogue import Found
from aurora.sources import cells, leaves, lettering, photos, public, sample, stars
from aurora.sources.drawn import CREDIT, find_drawn


@dataclass(frozen=True)
class NamedSet:
    credit: str
    #: Lists the images, first putting them under the given folder if need be.
    find: Callable[[Path], list[Found]]


DATASETS = {
    "sample": NamedSet(sample.CREDIT, sample.find_sample),
    "photos": NamedSet(photos.CREDIT, photos.find_photos),
    **{
        style.name: NamedSet(
            leaves.CREDIT,
            partial(find_drawn, style.name, style.seeds, partial(leaves.draw_leaves, style=style)),
        )
        for style in leaves.STYLES
    },
    "stars": NamedSet(CREDIT, partial(find_drawn, "stars", range(200), stars.draw_stars)),
    "print": NamedSet(CREDIT, partial(find_drawn, "print", range(200), lettering.draw_print)),
    "cells": NamedSet(CREDIT, partial(find_drawn, "cells", range(500), cells.draw_cells)),
    **{
        name: NamedSet(credit, partial(public.find_public, name))
        for name, credit in public.CREDITS.items()
    },
}
