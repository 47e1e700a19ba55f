"""`splits.json`: the split of every image in the project's directories, tracked by Git."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from aurora.base.errors import AuroraError
from aurora.base.files import read_json, write_json
from aurora.data.catalogue import SPLITS, Split
from aurora.networks.weights import IMAGE_DIGITS
from aurora.sources.pictures import Picture, Source

FORMAT_VERSION = 1


@dataclass
class SplitRecord:
    """Removed images stay in it, so that they return to the same split."""

    #: By source, the settings that decided its scenes and fractions.
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)
    #: By source and image name, the split and the digest of the file.
    images: dict[str, dict[str, tuple[Split, str]]] = field(default_factory=dict)
    #: Digests of overlapping images that release 0.4 or earlier had split as separate scenes.
    legacy_overlaps: set[str] = field(default_factory=set)
    #: Whether the project predates the record, so that its images keep the splits of their hashes.
    is_legacy: bool = False

    @classmethod
    def load(cls, path: Path) -> Self:
        """`aurora init` creates the file, so a pipeline without it is from an earlier release."""
        if not path.exists():
            return cls(is_legacy=path.with_name("dvc.yaml").exists())
        try:
            content = read_json(path)
            if content.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
                raise AuroraError(f"{path.name} is from a newer release; upgrade Aurora")
            images = {
                source: {name: _parse_row(row) for name, row in rows.items()}
                for source, rows in content.get("images", {}).items()
            }
            return cls(content.get("settings", {}), images, set(content.get("legacy_overlaps", [])))
        except (ValueError, TypeError, AttributeError) as error:
            raise AuroraError(
                f"{path.name} is invalid ({error}); resolve its merge conflict, restore it with "
                "`git checkout`, or split all images anew with `aurora data --reset-splits`"
            ) from None

    def save(self, path: Path) -> None:
        """Write one image to a line, in sorted order, so that Git can merge additions."""
        images = {
            source: {name: " ".join(row) for name, row in sorted(rows.items())}
            for source, rows in sorted(self.images.items())
        }
        content = {
            "format_version": FORMAT_VERSION,
            "settings": dict(sorted(self.settings.items())),
            "images": images,
            "legacy_overlaps": sorted(self.legacy_overlaps),
        }
        stored = path.read_text() if path.exists() else None
        is_empty = not images and stored is not None and stored.strip() == "{}"
        if not is_empty and stored != json.dumps(content, indent=1) + "\n":
            write_json(path, content)

    def has_changed_settings(self, source: Source) -> bool:
        current = _get_settings(source)
        return self.settings.get(source.name, current) != current

    def restore_splits(self, pictures: list[Picture]) -> None:
        """Set `recorded_split`: by content, which survives a rename, or else by name."""
        by_digest = {
            digest: split for rows in self.images.values() for split, digest in rows.values()
        }
        for picture in pictures:
            split, digest = self.images.get(picture.source.name, {}).get(
                picture.found.name, (None, "")
            )
            if digest != get_digest(picture):
                split = by_digest.get(get_digest(picture), split)
            picture.recorded_split = split if picture.found.hashed else None

    def update(self, pictures: list[Picture]) -> None:
        current = {get_digest(picture): picture.split for picture in pictures}
        # A renamed image has two rows, which must agree.
        for rows in self.images.values():
            rows |= {
                name: (current.get(digest, split), digest) for name, (split, digest) in rows.items()
            }
        automatic = [picture for picture in pictures if picture.found.hashed]
        for picture in automatic:
            rows = self.images.setdefault(picture.source.name, {})
            rows[picture.found.name] = picture.split, get_digest(picture)
        for source in {picture.source for picture in automatic}:
            self.settings[source.name] = _get_settings(source)


def get_digest(picture: Picture) -> str:
    return picture.facts[0].file[:IMAGE_DIGITS]


def _get_settings(source: Source) -> dict[str, Any]:
    grouping = {key: getattr(source.folders, key, None) for key in ("scene", "group", "frames")}
    return {"validation": source.shares.validation, "test": source.shares.test, **grouping}


def _parse_row(row: str) -> tuple[Split, str]:
    split, digest = row.split()
    if split not in SPLITS:
        raise ValueError(f"'{split}' is not one of {', '.join(SPLITS)}")
    return split, digest
