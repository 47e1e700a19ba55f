"""Noise and other damage. In `params.yaml`, `kind` chooses a class, and other keys its fields."""

from aurora.noise.base import Noise
from aurora.noise.blur import Blur, Motion
from aurora.noise.camera import Camera, Sharpened, Smoothed
from aurora.noise.correlated import Correlated
from aurora.noise.detector import Detector
from aurora.noise.downsample import Downsample
from aurora.noise.photons import Photons
from aurora.noise.raw import Raw, WideRaw
from aurora.noise.scattered import Impulse, Missing
from aurora.noise.white import Gaussian, PoissonGaussian, Speckle

__all__ = [
    "NOISES",
    "Blur",
    "Camera",
    "Correlated",
    "Detector",
    "Downsample",
    "Gaussian",
    "Impulse",
    "Missing",
    "Motion",
    "Noise",
    "Photons",
    "PoissonGaussian",
    "Raw",
    "Sharpened",
    "Smoothed",
    "Speckle",
    "WideRaw",
]

_ALL: list[type[Noise]] = [
    *(Gaussian, PoissonGaussian, Photons, Correlated, Camera, Smoothed, Raw, Impulse, Speckle),
    *(Detector, Blur, Motion, Downsample, Missing),
    *(Sharpened, WideRaw),
]
NOISES = {noise.kind: noise for noise in _ALL}
