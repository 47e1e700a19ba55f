"""Judging a pair page by page, and the frames of a scene against the first."""

import hashlib
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

import numpy as np

from aurora.data.catalogue import Found
from aurora.data.pages import read_frames, read_pages
from aurora.images.planes import correlation, overview
from aurora.images.ranges import UNIT, ValueRange, matching_range
from aurora.sources.facts import Facts
from aurora.sources.soundness import IDENTICAL, Findings, faults_of, judge, judge_frame

#: A still scene's first frame is as like its last as its second. At this ratio of their
#: differences, what has changed weighs as much as the noise of both.
CHANGE_RATIO = 2
#: Frames whose correlation is this near 1 differ by little more than their rounding.
LEAST_NOISE = 1e-5


class Verdict(NamedTuple):
    #: Whole sentences, in which {0}, {1} and so on stand for the files.
    findings: Findings
    #: Whether the sides of a pair count in the same numbers, and not in shares of their types.
    same_numbers: bool = True


def compare_pair(found: Found, facts: list[Facts], decoded: dict[Path, np.ndarray]) -> Verdict:
    """`decoded` has the pixels of files that need not be read again."""
    clean, noisy = facts
    if not clean.is_comparable(noisy):
        return Verdict({})
    files = (
        [decoded[path]] if path in decoded else read_pages(path, like=found.noisy)
        for path in found.paths.values()
    )
    by_page, same_numbers = [], True
    for number, (target, page) in enumerate(zip(*files, strict=True)):
        if not number:
            same_numbers = matching_range(UNIT, page, target) == UNIT
            # A dark picture is judged on the scale of a well-lit reference, so that this shows.
            if clean.fills_its_type:
                ranges = matching_range(clean.range, target, page), clean.range
            else:
                ranges = noisy.range, matching_range(noisy.range, page, target)
        by_page.append(judge(*map(_on_scale, (page, target), ranges)))
    findings = {}
    if {noisy.dtype, clean.dtype} == {"uint8", "uint16"}:
        findings["depth"] = (
            f"{{1}} has a bit depth of {noisy.dtype.removeprefix('uint')}, unlike {{0}}"
        )
    for number, faults in enumerate(faults_of(by_page) if clean.pages > 1 else by_page, 1):
        place = f" (page {number})" * (clean.pages > 1)
        for kind, words in faults.items():
            findings.setdefault(kind, f"{{1}}{place} {words} {{0}}")
    return Verdict(findings, same_numbers)


def compare_frames(found: Found, facts: list[Facts]) -> Verdict:
    """Each fault is told of the first frame that has it."""
    first, is_stack = facts[0], len(facts) == 1
    if len({(own.size, own.pages, own.channels, own.dtype) for own in facts}) > 1:
        return Verdict({})
    count = first.frames if is_stack else len(facts)
    planes = first.pages // count if is_stack else first.pages

    def name(plane: int, frame: int) -> str:
        places = [f"frame {frame + 1}"] * is_stack + [f"plane {plane + 1}"] * (planes > 1)
        return f"{{{0 if is_stack else frame}}}" + f" ({', '.join(places)})" * bool(places)

    levels = shared_range(facts)
    frames = (_on_scale(f, levels) for f in read_frames(list(found.frames), range(planes)))
    findings: Findings = {}
    for plane in range(planes):
        findings = _judge_frames(islice(frames, count), partial(name, plane)) | findings
    return Verdict(findings)


def shared_range(facts: list[Facts]) -> ValueRange:
    """The least that holds each file's own."""
    levels = np.array(np.broadcast_arrays(*(level for own in facts for level in own.levels)))
    return ValueRange(levels.min(0).tolist(), levels.max(0).tolist())


def _judge_frames(frames: Iterable[np.ndarray], name: Callable[[int], str]) -> Findings:
    findings: Findings = {}
    seen: dict[bytes, int] = {}
    # How unlike each frame is to the first, and to the one before it.
    from_first, from_last = [], []
    for number, frame in enumerate(frames):
        plane = overview(frame).clip(0, 1)
        if not number:
            first, first_plane, last_plane = frame, plane, plane
        twin = seen.setdefault(hashlib.sha256(np.ascontiguousarray(frame).data).digest(), number)
        if twin != number and np.ptp(plane):
            findings.setdefault("identical", f"{name(number)} {IDENTICAL} {name(twin)}")
        elif number:
            for kind, words in judge_frame(frame, first).items():
                findings.setdefault(kind, f"{name(number)} {words} {name(0)}")
            from_first.append(1 - correlation(plane, first_plane))
            from_last.append(1 - correlation(plane, last_plane))
        last_plane = plane
    if not findings and from_last:
        noise = max(median_low(from_last), LEAST_NOISE)
        if len(changed := np.flatnonzero(np.array(from_first) > CHANGE_RATIO * noise)):
            words = "shows a scene that has moved or changed, by more than its noise, since"
            findings["changed"] = f"{name(int(changed[0]) + 1)} {words} {name(0)}"
    return findings


def _on_scale(pixels: np.ndarray, levels: ValueRange) -> np.ndarray:
    """Photographs stay as they are, in a quarter of the memory."""
    is_plain = pixels.dtype.name in ("uint8", "uint16", "float32")
    return (
        pixels
        if is_plain and levels == ValueRange.of_type(pixels.dtype)
        else levels.to_unit(pixels)
    )
