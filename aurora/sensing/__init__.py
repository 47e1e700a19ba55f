"""Compressed sensing: recovering an image from fewer numbers than it has pixels."""

from aurora.sensing.damp import Estimate, iterate
from aurora.sensing.measurements import Measurements, measure
from aurora.sensing.operators import OPERATORS

__all__ = ["OPERATORS", "Estimate", "Measurements", "iterate", "measure"]
