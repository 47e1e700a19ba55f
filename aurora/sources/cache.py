"""The image cache: links to images under the hash of their content, and what is known of them."""

import os
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import Any

from aurora.base.errors import AuroraError
from aurora.base.files import fingerprint, read_json, whole_file, write_json
from aurora.data.catalogue import Found
from aurora.images.folders import files_of
from aurora.sources.comparing import Verdict, compare_frames, compare_pair
from aurora.sources.facts import Facts, facts_of
from aurora.sources.landmarks import Signature
from aurora.sources.overlaps import find_overlap_groups
from aurora.sources.pictures import Picture
from aurora.sources.twins import find_twins

#: Raise it when a fact, a finding or a twin would come out otherwise.
MEMO_VERSION = 5
#: Lists of twins that are kept, so that experiments on other sources do not drive each other out.
TWIN_LISTS = 8
#: Smaller files are examined one at a time: the work is Python's, so threads contend for the GIL.
MIN_PARALLEL_BYTES = 32_768


@dataclass(frozen=True)
class Request:
    found: Found
    #: Whether to compare the sides of the pair, or the frames.
    judged: bool


@dataclass(frozen=True)
class Examined:
    #: Of each of its files, or why that is unusable.
    facts: list[Facts | str]
    verdict: Verdict


def examine(requests: list[Request], cache: Path) -> list[Examined]:
    """What there is to know of each picture. Only new and changed files are decoded."""
    memo_path = cache / f"facts-{MEMO_VERSION}.json"
    memo = _recall(memo_path) or {"sketched": {}, "others": {}, "verdicts": {}}
    cache.mkdir(parents=True, exist_ok=True)
    results = [_remembered(request, memo) for request in requests]
    if new := [index for index, result in enumerate(results) if not result]:
        small_file_lock = Lock()

        def decode_request(index: int) -> Examined:
            with small_file_lock if _is_small(requests[index].found.path) else nullcontext():
                return _decoded(requests[index], memo)

        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
            for index, result in zip(new, pool.map(decode_request, new), strict=True):
                results[index] = result
        write_json(memo_path, memo)
    examined = [result for result in results if result]
    targets = {
        facts.file: path
        for request, result in zip(requests, examined, strict=True)
        for path, facts in zip(request.found.paths.values(), result.facts, strict=True)
        if isinstance(facts, Facts)
    }
    for name, path in targets.items():
        _link(cache / name, path)
    return examined


def find_related_images(
    pictures: list[Picture], cache: Path
) -> tuple[list[list[int]], list[list[int]]]:
    """Return the indices of near-duplicate pairs and of overlap groups, cached for each list."""
    facts = [picture.facts[0] for picture in pictures]
    # The named data sets list their own scenes.
    has_folders = any(picture.source.folders for picture in pictures)
    indices = [index for index, picture in enumerate(pictures) if has_folders and picture.may_group]
    path = cache / f"twins-{MEMO_VERSION}.json"
    memo, key = _recall(path), fingerprint([own.file for own in facts], indices)
    if key not in memo:
        overlaps = find_overlap_groups([Signature.decode(facts[i].signature) for i in indices])
        memo[key] = (
            list(map(list, find_twins([own.sketch for own in facts]))),
            [[indices[member] for member in group] for group in overlaps],
        )
        write_json(path, dict(list(memo.items())[-TWIN_LISTS:]))
    twins, overlaps = memo[key]
    return twins, overlaps


def load_signatures(files: Collection[str], cache: Path) -> list[Signature]:
    """Return the signatures that `examine` has stored for `files`, which are names in `cache`."""
    rows = _recall(cache / f"facts-{MEMO_VERSION}.json").get("sketched", {}).values()
    known = {facts.file: facts.signature for facts in (Facts(*row[1:]) for row in rows)}
    return [Signature.decode(known[file]) for file in sorted(known.keys() & files)]


def _recall(path: Path) -> dict[str, Any]:
    try:
        return read_json(path)
    except (FileNotFoundError, ValueError):  # All of it can be worked out again.
        return {}


def _is_small(path: Path) -> bool:
    with suppress(OSError):  # `_decoded` reports it.
        return path.is_file() and path.stat().st_size < MIN_PARALLEL_BYTES
    return False


def _stamp(path: Path) -> str:
    states = (file.stat() for file in files_of(path))
    return fingerprint([(each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in states])


def _remembered(request: Request, memo: dict[str, Any]) -> Examined | None:
    with suppress(KeyError, OSError):
        paths = request.found.paths.values()
        known = [memo[_table(path, request)][str(path)] for path in paths]
        if [values[0] for values in known] == list(map(_stamp, paths)):
            facts = [Facts(*values[1:]) for values in known]
            judged = memo["verdicts"][_key(request, facts)] if request.judged else [{}]
            return Examined([*facts], Verdict(*judged))
    return None


def _table(path: Path, request: Request) -> str:
    """Only the file that stands for a picture is sketched, since it alone is compared."""
    return "sketched" if path == request.found.path else "others"


def _key(request: Request, facts: list[Facts]) -> str:
    return fingerprint(list(request.found.paths), [side.file for side in facts])


def _decoded(request: Request, memo: dict[str, Any]) -> Examined:
    found = request.found
    results: list[Facts | str] = []
    decoded = {}
    for path in found.paths.values():
        try:
            stamp, table = _stamp(path), _table(path, request)
            facts, only_page = facts_of(path, found.noisy or found.path, table == "sketched")
        except AuroraError as error:
            results.append(str(error))
        except OSError as error:
            results.append(f"{path}: {error.strerror}")
        else:
            memo[table][str(path)] = [stamp, *facts]
            results.append(facts)
            if only_page is not None and not found.frames:
                decoded[path] = only_page
    sides = [facts for facts in results if isinstance(facts, Facts)]
    if not request.judged or len(sides) < len(results):
        return Examined(results, Verdict({}))
    verdict = compare_frames(found, sides) if found.frames else compare_pair(found, sides, decoded)
    memo["verdicts"][_key(request, sides)] = verdict
    return Examined(results, verdict)


def _link(link: Path, target: Path) -> None:
    try:
        link.symlink_to(target)
    except FileExistsError:
        if not link.is_symlink() or link.readlink() != target:
            with whole_file(link) as partial:
                partial.symlink_to(target)
