"""What a validation score measures. Records name their figures after it."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any, Self


class Measure(StrEnum):
    #: Against clean pictures.
    PSNR = "psnr"
    #: With another exposure of the scene, whose own noise no model can predict.
    AGREEMENT = "agreement"

    @classmethod
    def of(cls, record: Mapping[str, Any], prefix: str = "") -> Self:
        return cls("agreement" if f"{prefix}agreement" in record else "psnr")

    @property
    def label(self) -> str:
        return "PSNR" if self is Measure.PSNR else "agreement"

    @property
    def digits(self) -> int:
        """The other exposure's noise makes agreement differ less between models than PSNR does."""
        return 2 if self is Measure.PSNR else 3

    def figure(self, value: float) -> str:
        return f"{value:.{self.digits}f}"

    def in_words(self, value: float) -> str:
        """Decibels alone mean PSNR."""
        return f"{self.figure(value)} dB" + " of agreement" * (self is Measure.AGREEMENT)

    def named(self, own: float, noisy: float, prefix: str = "") -> dict[str, float]:
        """A model's score and its input's, as a record has them."""
        return {f"{prefix}{self}": own, f"{prefix}input_{self}": noisy}

    def read(self, record: Mapping[str, Any], prefix: str = "") -> tuple[float, float]:
        return record[f"{prefix}{self}"], record[f"{prefix}input_{self}"]


def validation_of(record: Mapping[str, Any]) -> tuple[Measure, float, float]:
    """The measure, the model's score and its input's, from a provenance or a version's summary."""
    measure = Measure.of(record, "validation_")
    return measure, *measure.read(record, "validation_")
