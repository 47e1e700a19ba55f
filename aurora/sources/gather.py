"""Gathering every source into one checked catalogue."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aurora.base.errors import refuse, suggest
from aurora.base.field_limits import bounded
from aurora.base.project import in_experiment
from aurora.data.catalogue import Entry, summarise
from aurora.data.channels import Channels
from aurora.data.mix import Ingredient
from aurora.data.references import Reference
from aurora.sources.bands import hold_out_bands
from aurora.sources.folders import Folders, Locate, divided_scenes, find_in_folders
from aurora.sources.named import DATASETS
from aurora.sources.opening import open_pictures
from aurora.sources.pictures import GROUPED, Picture, Source
from aurora.sources.scales import choose_ranges
from aurora.sources.shares import Shares
from aurora.sources.split_record import SplitRecord
from aurora.sources.splits import settle

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class FetchSettings:
    datasets: list[str]
    folders: dict[str, Folders]
    validation_share: float = bounded(ge=0, lt=1)
    test_share: float = bounded(ge=0, lt=1)

    def __post_init__(self) -> None:
        for name in self.datasets:
            if name not in DATASETS:
                raise ValueError(f"datasets has no '{name}'; {suggest(name, DATASETS)}")
            if name in self.folders:
                raise ValueError(f"folders.{name} has the name of a data set; rename it")
        if self.validation_share + self.test_share >= 1:
            raise ValueError(
                "validation_share and test_share leave nothing to train on; lower them"
            )

    @property
    def names(self) -> list[str]:
        return sorted({*self.datasets, *self.folders})


@dataclass(frozen=True)
class Survey:
    """Every image that was found, usable or not."""

    pictures: list[Picture]
    #: By source, the files that make no picture and the folders that hold none, with the reasons.
    left_out: dict[str, dict[Path, str]]
    #: What is wrong with a source as a whole, and advice.
    general_problems: list[str]
    #: Whether `prepare.channels` is to be found from the pictures.
    counts_channels: bool = False

    @property
    def problems(self) -> list[str]:
        own = (problem for picture in self.pictures for problem in picture.problems)
        left_out = sorted(line for lines in self.left_out.values() for line in lines.values())
        return list(dict.fromkeys([*left_out, *own, *self.general_problems]))

    def rows(self) -> list[dict[str, Any]]:
        """One for each image. A file that was left out has no scene and no split."""
        keys = "source", "name", "scene", "split", "notes", "problems"
        values: list[tuple[Any, ...]] = [
            (p.source.name, p.found.name, p.scene, p.split, p.notes + p.details, p.problems)
            for p in self.pictures
        ]
        for source, lines in self.left_out.items():
            files = filter(Path.is_file, sorted(lines))
            values += [(source, path.name, None, None, [], [lines[path]]) for path in files]
        return [dict(zip(keys, row, strict=True)) for row in values]

    def catalogue(self) -> list[Entry]:
        usable = (picture for picture in self.pictures if picture.facts)
        return [entry for picture in usable for entry in picture.entries(self.counts_channels)]


def survey(
    settings: FetchSettings,
    *,
    patch: int,
    locate: Locate,
    downloads: Path,
    cache: Path,
    channels: Channels = 3,
    record_path: Path | None = None,
    reset_splits: bool = False,
) -> Survey:
    """Find, open, check and split all images, and record the splits in `record_path`."""
    record = SplitRecord.load(record_path) if record_path and not reset_splits else SplitRecord()
    sources = {
        Source(name): DATASETS[name].find(downloads) for name in dict.fromkeys(settings.datasets)
    }
    left_out, problems = {}, []
    for name, folders in settings.folders.items():
        asked = Shares(settings.validation_share, settings.test_share)
        found, shares, left_out[name] = find_in_folders(folders, locate, asked)
        sources[Source(name, folders, shares)] = found
        problems += divided_scenes(found) if folders.scene else []
    pictures, advice = open_pictures(sources, cache)
    opened = [picture for picture in pictures if picture.facts]
    problems += advice + settle(opened, cache, record)
    for source in sources:
        own = [picture for picture in opened if picture.source is source]
        problems += hold_out_bands(own, patch, record.is_legacy)
        for picture in own:
            picture.check_shapes(patch)
        choose_ranges([picture for picture in own if not picture.problems])
    surveyed = Survey(pictures, left_out, problems, counts_channels=channels == "auto")
    # An experiment with other fractions must not move the project's own images.
    is_temporary = in_experiment() and any(map(record.has_changed_settings, sources))
    if record_path and not (surveyed.problems or is_temporary):
        record.update(opened)
        record.save(record_path)
    return surveyed


def gather(
    settings: FetchSettings,
    *,
    patch: int,
    locate: Locate,
    downloads: Path,
    cache: Path,
    channels: Channels = 3,
    record_path: Path | None = None,
) -> list[Entry]:
    """The catalogue of a `survey`, or an error that names every image that cannot be used."""
    surveyed = survey(
        settings,
        patch=patch,
        locate=locate,
        downloads=downloads,
        cache=cache,
        channels=channels,
        record_path=record_path,
    )
    refuse("these images cannot be used", surveyed.problems)
    return surveyed.catalogue()


def log_notes(catalogue: list[Entry]) -> None:
    for source, summary in summarise(catalogue).items():
        for note, count in summary["notes"].most_common():
            logger.info("%s: %s %s", source, f"{count:,}", note)


def check_mix(mix: dict[str, Ingredient], catalogue: list[Entry]) -> None:
    refuse("the mix does not fit the images", mix_problems(mix, catalogue))


def mix_problems(mix: dict[str, Ingredient], catalogue: list[Entry]) -> list[str]:
    """What the mix asks of its sources that they do not have."""
    problems = []
    for name, part in mix.items():
        entries = [entry for entry in catalogue if entry.source == part.source]
        scenes = {entry.scene for entry in entries if entry.split == "train"}
        if not part.noise and any(entry.files.keys() == {"clean"} for entry in entries):
            problems.append(f"mix.{name}: {part.source} has no noisy images; give it a `noise`")
        if part.noise and any(entry.reference is not Reference.CLEAN for entry in entries):
            problems.append(
                f"mix.{name}: {part.source} has no clean images to add a noise to; remove `noise` "
                "to learn from its own, or name the folder as `clean`"
            )
        if len({entry.reference for entry in entries if entry.split == "validation"}) > 1:
            problems.append(
                f"mix.{name}: only some validation images of {part.source} have a clean side; "
                "keep one kind"
            )
        if _is_one_scene(entries) and (part.weight or entries[0].split != "validation"):
            problems.append(
                f"mix.{name}: all {len(entries)} images of {part.source} show one scene, so it "
                "cannot be both trained and validated on; add other scenes, name a validation "
                "folder, or set `group: false` for the folder if they do differ"
            )
        elif part.weight and not scenes:
            problems.append(f"mix.{name}: {part.source} has no training scenes; add some")
        elif not any(entry.split == "validation" for entry in entries):
            fix = "name a validation folder"
            fix += ", add scenes, or raise fetch.validation_share" * (len(scenes) > 1)
            problems.append(f"mix.{name}: the validation set of {part.source} is empty; {fix}")
    return problems


def _is_one_scene(entries: list[Entry]) -> bool:
    """Whether it is grouping that has left the source with only one."""
    grouped = any(note.startswith(GROUPED) for entry in entries for note in entry.notes)
    return grouped and len({(entry.scene, entry.split) for entry in entries}) == 1
