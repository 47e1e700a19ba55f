from pathlib import Path

import pytest
from projects import content

from aurora.builtin import BUILTIN_WEIGHTS
from aurora.networks.weights import load_model
from aurora.recipes import DEFAULT_RECIPE, recipes, render_recipe
from aurora.search.space import Space
from aurora.settings import parse_settings
from aurora.sources.public import CREDITS as DOWNLOADS


def settings_of(recipe):
    return parse_settings(content(recipe=recipe))


def test_the_repositorys_settings_are_the_default_recipe():
    written = (Path(__file__).parents[1] / "params.yaml").read_text("utf-8")
    assert written == render_recipe(DEFAULT_RECIPE), f"run `aurora recipe {DEFAULT_RECIPE}`"


@pytest.mark.parametrize("recipe", ["quick", "long"])
def test_a_first_run_searches_for_auroranet_with_gpf_and_downloads_nothing(recipe):
    settings = settings_of(recipe)
    assert (settings.model_name, settings.optimizer.name) == ("auroranet", "gpf")
    assert settings.model.start_from is None
    assert settings.tune.enabled
    assert settings.tune.trials == "auto" or settings.tune.trials > 1
    assert Space(settings.tune, settings.optimizer).ranges.keys() == {"step", "beta"}
    assert not {*settings.fetch.names} & {*DOWNLOADS}


def test_recipes_that_start_from_the_builtin_model_have_its_options():
    models = [settings_of(recipe).model for recipe in recipes()]
    starting = [model for model in models if model.start_from == "builtin"]
    assert starting
    for model in starting:
        shipped = load_model(BUILTIN_WEIGHTS[model.network]).network.options
        assert model.options.items() <= shipped.items()
