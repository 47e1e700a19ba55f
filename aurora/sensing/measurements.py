"""Measurements with the operator that made them, and the file that holds both."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np

from aurora.base.errors import AuroraError, suggest
from aurora.base.files import seed_from, whole_file
from aurora.images.pixels import FLOAT_LIMITS, to_unit
from aurora.inference.checks import as_image, colour_of
from aurora.sensing.operators import OPERATORS, Operator

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Measurements:
    operator: Operator
    #: Of an image on the scale 0 to 1.
    values: np.ndarray

    def __post_init__(self) -> None:
        shape = self.operator.shape
        if len(shape) != 3 or shape[2] not in (1, 3):
            raise AuroraError(f"the operator must act on H×W×1 or H×W×3 images, not on {shape}")
        probe = np.random.default_rng(seed_from("check")).standard_normal(shape, np.float32)
        expected = self.operator.forward(probe)
        if self.values.shape != expected.shape or self.values.dtype.kind != "f":
            raise AuroraError(
                f"the operator gives {len(expected):,} real numbers, but the values are "
                f"{self.values.dtype} of shape {self.values.shape}"
            )
        if not (np.isfinite(self.values).all() and np.isfinite(expected).all()):
            raise AuroraError("the measurements have NaN or infinite numbers")
        # Unscaled, a matrix would give a wrong picture. Few measurements say little of its scale.
        gain = float(np.linalg.norm(expected) / np.linalg.norm(probe))
        if abs(gain - 1) > 0.1 + 4 / len(expected) ** 0.5:
            raise AuroraError(
                f"the operator needs columns of about unit length, not {gain:.2g}; "
                "divide it and the values by that"
            )

    def save(self, path: str | Path) -> None:
        facts: dict[str, Any] = {"format_version": FORMAT_VERSION, "operator": self.operator.name}
        with whole_file(Path(path)) as partial, partial.open("wb") as file:
            np.savez(file, values=self.values, **facts | vars(self.operator))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        try:
            with Path(path).open("rb") as file:
                arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
            if (version := int(arrays.pop("format_version"))) > FORMAT_VERSION:
                raise AuroraError(f"it has format version {version}; upgrade Aurora")
            kind, values = _operator_named(str(arrays.pop("operator"))), arrays.pop("values")
            return cls(kind(**arrays), values)
        except OSError as error:
            raise AuroraError(f"{path}: {error.strerror}") from error
        except KeyError as error:
            raise AuroraError(f"{path}: it has no array named {error}") from error
        except (AuroraError, BadZipFile, EOFError, IndexError, TypeError, ValueError) as error:
            raise AuroraError(f"{path} is not a usable file of measurements: {error}") from error


def measure(
    array: np.ndarray, rate: float = 0.25, operator: str = "dct", seed: int = 0
) -> Measurements:
    """Simulate a sensor that takes `rate` measurements for each value of the image's colours."""
    if not 0 < rate <= 1:
        raise AuroraError(f"the rate must be above 0 and at most 1, not {rate}")
    image = to_unit(colour_of(as_image(array)))
    if not FLOAT_LIMITS[0] <= image.min() <= image.max() <= FLOAT_LIMITS[1]:
        raise AuroraError(
            f"float pixels must be on the scale 0 to 1, without NaN, but these run from "
            f"{image.min():g} to {image.max():g}; divide them by their white level, such as 255"
        )
    count = max(1, round(rate * image.size))
    drawn = _operator_named(operator).draw(image.shape, count, np.random.default_rng(seed))
    return Measurements(drawn, drawn.forward(image))


def _operator_named(name: str) -> type[Operator]:
    if name not in OPERATORS:
        raise AuroraError(f"there is no operator '{name}'; {suggest(name, OPERATORS)}")
    return OPERATORS[name]
