import pytest
from ruamel.yaml import YAML

from aurora.recipes import render_recipe
from aurora.search.space import Space
from aurora.settings import parse_settings
from aurora.study import OPTIMIZERS, loss_curves, table


def run(first, second, loss):
    scores = [("cc15/test", "a", first), ("cc15/test", "b", second), ("polyu/test", "a", 99.0)]
    images = [dict(zip(("set", "name", "psnr"), score, strict=True)) for score in scores]
    return {"images": images, "losses": [loss, loss / 2]}


RESULTS = {
    "arctan": [run(30.0, 36.0, 2.0), run(32.0, 36.0, 4.0)],
    "adam": [run(31.0, 35.0, 1.0), None],
    "sgd": [None, None],
}


def test_the_table_spreads_over_seeds_and_counts_failures():
    assert [" ".join(row.split()) for row in table(RESULTS, "cc15/test").splitlines()[2:]] == [
        "| a | 31.00 ± 1.41 | 31.00 | – |",
        "| b | 36.00 ± 0.00 | 35.00 | – |",
        "| Mean | 33.50 ± 0.71 | 33.00 | – |",
        "| Failed runs | 0 | 1 | 2 |",
    ]


def test_curves_are_means_over_the_seeds_that_finished():
    lines = loss_curves(RESULTS).axes[0].lines
    curves = {line.get_label(): list(line.get_ydata()) for line in lines}
    assert curves == {"arctan": [3.0, 1.5], "adam": [1.0, 0.5]}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_every_search_is_as_wide_and_starts_at_its_own_rate(name):
    values = YAML(typ="safe").load(render_recipe("table1"))
    for path, value in OPTIMIZERS[name].items():
        section, key = path.split(".")
        values[section][key] = value
    settings = parse_settings(values)
    space = Space(settings.tune, settings.optimizer)
    low, high = space.ranges["step"]
    assert high / low == pytest.approx(25)
    assert space.settings_at(space.first_point())["lr"] == pytest.approx(settings.optimizer.lr)
