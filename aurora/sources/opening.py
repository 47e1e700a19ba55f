"""Opening the images that the sources offer, and naming those that are unreadable or unsound."""

from pathlib import Path

from aurora.data.catalogue import Found
from aurora.sources.cache import Request, examine
from aurora.sources.facts import Facts
from aurora.sources.pictures import Picture, Source
from aurora.sources.soundness import Findings, faults_of


def open_pictures(
    sources: dict[Source, list[Found]], cache: Path
) -> tuple[list[Picture], list[str]]:
    """The pictures in the catalogue's order, and advice for each source with unsound ones."""
    ordered = sorted(sources.items(), key=lambda item: item[0].name)
    # The public pairs are pinned by their checksums, and known to be sound.
    requests = [
        Request(image, judged=bool(source.folders and (image.frames or len(image.paths) > 1)))
        for source, images in ordered
        for image in images
    ]
    examined = iter(examine(requests, cache))
    pictures, advice = [], []
    for source, images in ordered:
        results = [next(examined) for _ in images]
        own = []
        for image, result in zip(images, results, strict=True):
            problems = [side for side in result.facts if isinstance(side, str)]
            facts = [side for side in result.facts if isinstance(side, Facts) and not problems]
            own.append(Picture(source, image, image.scene, image.split, facts, problems))
            own[-1].same_numbers = result.verdict.same_numbers
        if faults := _record_faults(own, [result.verdict.findings for result in results]):
            what = "frames" if source.folders and source.folders.frames else "pairs"
            advice.append(
                f"mend or remove those {what} of {source.name}; if they are meant to be so, set "
                f"fetch.folders.{source.name}.meant to [{', '.join(sorted(faults))}]"
            )
        pictures += own
    return pictures, advice


def _record_faults(source: list[Picture], findings: list[Findings]) -> set[str]:
    """Returns every kind of fault that was found, if any of them is not meant."""
    kinds, refused = set(), False
    for picture, faults in zip(source, faults_of(findings), strict=True):
        for kind, words in faults.items():
            kinds.add(kind)
            if picture.source.folders and kind in picture.source.folders.meant:
                picture.notes.append(f"let pass as meant: {kind}")
            else:
                refused = True
                picture.problems.append(words.format(*picture.found.paths.values()))
    return kinds if refused else set()
