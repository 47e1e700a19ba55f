"""A leaderboard's rows, as a table and as a plot."""

from dataclasses import dataclass

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from aurora.base.measures import Measure
from aurora.pages.markdown import markdown_table


@dataclass(frozen=True)
class Standing:
    entrant: str
    #: Where the registry has it.
    address: str
    parameters: int
    megapixels_per_second: float
    #: By `measure`.
    validation: float
    validation_input: float
    #: Each test set's summary, as in `reports/metrics.json`.
    tests: dict[str, dict[str, float]]
    measure: Measure = Measure.PSNR

    def metrics(self) -> dict[str, float]:
        named = {name: getattr(self, name) for name in ("parameters", "megapixels_per_second")}
        return (
            named
            | {f"validation_{self.measure}": self.validation}
            | {
                f"{name}/test/{key}": scores[key]
                for name, scores in self.tests.items()
                for key in ("psnr", "ssim")
            }
        )


def table(standings: list[Standing]) -> str:
    first = standings[0]

    def tests(standing: Standing, prefix: str = "") -> list[str]:
        return [
            f"{standing.tests[name][prefix + key]:.{digits}f}"
            for name in first.tests
            for key, digits in (("psnr", 2), ("ssim", 4))
        ]

    titles = [f"{name} {measure}" for name in first.tests for measure in ("PSNR", "SSIM")]
    rows = [
        [
            *(each.entrant, each.measure.figure(each.validation), *tests(each)),
            *(f"{each.parameters:,}", f"{each.megapixels_per_second:.2f}", each.address),
        ]
        for each in standings
    ]
    rows.append(
        ["input", first.measure.figure(first.validation_input), *tests(first, "input_"), "", "", ""]
    )
    headings = [
        "Network",
        f"Validation {first.measure.label}",
        *titles,
        "Parameters",
        "MP/s",
        "Model",
    ]
    return markdown_table(headings, rows)


def plot(standings: list[Standing]) -> Figure:
    """Quality against speed, and against size."""
    figure = Figure(figsize=(9, 4), layout="constrained")
    speed, size = figure.subplots(1, 2, sharey=True)
    for each in standings:
        speed.scatter(each.megapixels_per_second, each.validation, label=each.entrant)
        size.scatter(each.parameters / 1000, each.validation)
    speed.set(xlabel="megapixels per second", ylabel=f"validation {standings[0].measure.label}, dB")
    size.set(xlabel="parameters, thousands")
    for axes in (speed, size):
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper")
    return figure
