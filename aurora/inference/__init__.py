"""The one inference path, behind the command line, Python, evaluation and serving."""

from aurora.inference.denoiser import Denoiser
from aurora.inference.precision import PRECISIONS

__all__ = ["PRECISIONS", "Denoiser"]
