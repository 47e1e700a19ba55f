"""The default model of a job, among the champions of all networks that are registered for it."""

from collections.abc import Iterator

from mlflow.entities.model_registry import ModelVersion, RegisteredModel

from aurora.adapters.mlflow.champion import (
    WON,
    Champion,
    VersionScorer,
    current_champion,
    mark_as_default,
)
from aurora.adapters.mlflow.connection import client, explained, is_empty
from aurora.base.errors import AuroraError
from aurora.networks.purpose import PURPOSE_TAG, strip_network

#: On a version: the verdict of its one challenge to another network's champion.
CHALLENGE_TAG = "aurora.default_contest"


def find_default_champion(name: str, is_custom_name: bool) -> Champion | None:
    """Return the champion to use in a project that registers its models as `name`."""
    return _select_default(_find_champions(name, is_custom_name), name)


def challenge_default(
    version: ModelVersion, is_custom_name: bool, scorer: VersionScorer
) -> str | None:
    """If `version` is a champion, compare it once with the default of another network.

    Returns the verdict, or None if there was no comparison.
    """
    name, champions = version.name, _find_champions(version.name, is_custom_name)
    own = next((champion for champion in champions if champion.version.name == name), None)
    if not own or own.is_manual or int(own.version.version) != int(version.version):
        return None
    if not (rival := _select_default([other for other in champions if other is not own], name)):
        if not own.default_since:
            mark_as_default(name)
        return None
    is_overruled = rival.is_manual and rival.default_since > own.version.creation_timestamp
    if is_overruled or own.default_since > rival.default_since or CHALLENGE_TAG in own.version.tags:
        return None

    result = scorer.score_version(name, int(version.version))
    rival_id = rival.version.name, int(rival.version.version)
    if not rival.default_since:  # An earlier release made it champion.
        mark_as_default(rival.version.name)
    try:
        outcome = scorer.decide_challenge(result, *rival_id)
    except AuroraError as error:
        return f"could not be compared with {rival.address} ({error})"
    if outcome == WON:
        mark_as_default(name)
    verdict = f"{outcome} against {rival.address}: {result - scorer.score_version(*rival_id)}"
    client().set_model_version_tag(name, str(version.version), CHALLENGE_TAG, verdict)
    return verdict


def _select_default(champions: list[Champion], name: str) -> Champion | None:
    """Take the last to become the default. Registries of earlier releases have no such record."""
    return max(
        champions,
        key=lambda champion: (
            champion.default_since,
            not champion.behind_builtin,
            champion.version.name == name,
            champion.version.creation_timestamp,
        ),
        default=None,
    )


def _find_champions(name: str, is_custom_name: bool) -> list[Champion]:
    """Return those of `name` and, unless `register.name` set it, of other networks for its job."""
    names = {name}
    with explained():
        if not is_custom_name and not is_empty():
            names |= {
                model.name
                for model in _list_registered_models()
                if model.tags.get(PURPOSE_TAG) == model.name
                and strip_network(model.name) == strip_network(name)
            }
    return list(filter(None, map(current_champion, sorted(names))))


def _list_registered_models() -> Iterator[RegisteredModel]:
    page = client().search_registered_models()
    yield from page
    while page.token:
        yield from (page := client().search_registered_models(page_token=page.token))
