"""How a version fared against the built-in model, when they last met on the same crops."""

import re
from dataclasses import dataclass
from typing import Self

from mlflow.entities.model_registry import ModelVersion

from aurora.adapters.mlflow.connection import client
from aurora.base.measures import Measure

TAG = "aurora.against_builtin"
_SENTENCE = re.compile(r"(\S+) against (\S+)(?: in (\w+))?(, unreliably)?(, within chance)?")


@dataclass(frozen=True)
class Meeting:
    own: float
    builtin: float
    measure: Measure = Measure.PSNR
    #: Whether the measure holds for the noise of those crops.
    is_reliable: bool = True
    #: Whether the confidence interval of its lead shows an improvement, now or in an earlier run.
    is_significant: bool = True

    @classmethod
    def of(cls, version: ModelVersion) -> Self | None:
        if not (parts := _SENTENCE.fullmatch(version.tags.get(TAG, ""))):
            return None
        own, builtin, measure, doubt, chance = parts.groups()
        return cls(
            float(own), float(builtin), Measure(measure or Measure.PSNR), not doubt, not chance
        )

    @property
    def favours_builtin(self) -> bool:
        return self.builtin > self.own or not (self.is_reliable and self.is_significant)

    def record(self, name: str, number: int) -> None:
        """A version that is in use needs no new evidence for as long as it stays ahead."""
        previous = self.of(client().get_model_version(name, str(number)))
        is_established = previous is not None and not previous.favours_builtin
        digits = self.measure.digits + 1
        sentence = f"{self.own:.{digits}f} against {self.builtin:.{digits}f}"
        sentence += f" in {self.measure}" * (self.measure is not Measure.PSNR)
        sentence += ", unreliably" * (not self.is_reliable)
        if self.own >= self.builtin and not (self.is_significant or is_established):
            sentence += ", within chance"
        client().set_model_version_tag(name, str(number), TAG, sentence)

    def reason(self, address: str) -> str:
        """Why the built-in model is used, and not the version at `address`."""
        if self.builtin > self.own:
            better, worse = self.measure.in_words(self.builtin), self.measure.figure(self.own)
            return f"{better} on your validation data; {address} has {worse}"
        if not self.is_reliable:
            return f"your pictures' noise is too processed to show that {address} is better"
        lead = self.measure.in_words(self.own - self.builtin)
        return f"{address} leads by {lead} on your validation data, which could be chance"
