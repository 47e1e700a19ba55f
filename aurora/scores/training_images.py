"""Recognizing the images that a model was trained on, by digest or by their pixels."""

from collections.abc import Iterable
from pathlib import Path
from typing import Self

from aurora.data.pages import read_pages
from aurora.images.folders import content_digest
from aurora.networks.weights import IMAGE_DIGITS, Model
from aurora.sources.landmarks import Signature, compute_signature
from aurora.sources.listing import public_rows
from aurora.sources.overlaps import SignatureIndex


class TrainingImages:
    """`path in images` is true for a training file, and for a re-saved copy or a crop of one."""

    def __init__(self, digests: Iterable[str] = (), signatures: Iterable[str] = ()) -> None:
        self._digests = set(digests)
        self._index = SignatureIndex(list(map(Signature.decode, signatures)))

    @classmethod
    def from_model(cls, model: Model) -> Self:
        rows = [row for row in public_rows() if row["split"] == "train"]
        sources = model.provenance.get("sources", [])
        # By scene, because PolyU's crops and its full frames are two sets of the same scenes.
        scenes = {
            row["scene"] or row["file"] for row in rows if row["file"].split("/")[0] in sources
        }
        public = (row["sha256"] for row in rows if (row["scene"] or row["file"]) in scenes)
        digests = [*model.provenance.get("images", []), *(sha[:IMAGE_DIGITS] for sha in public)]
        return cls(digests, model.provenance.get("signatures", []))

    def __contains__(self, path: object) -> bool:
        assert isinstance(path, Path)
        if self._digests and content_digest(path)[:IMAGE_DIGITS] in self._digests:
            return True
        return bool(self._index.signatures) and any(
            self._index.has_overlap(compute_signature(page, for_query=True))
            for page in read_pages(path, [0])
        )
