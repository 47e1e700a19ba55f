"""Linear maps from an H×W×C image to m real numbers, with columns of about unit length."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import prod
from typing import ClassVar, Self

import numpy as np
from numpy.random import Generator
from scipy import fft

from aurora.base.errors import AuroraError

Shape = tuple[int, ...]
#: 4.3 GB: a quarter of a grey 256×256 image.
MAX_MATRIX_ENTRIES = 2**30


@dataclass(frozen=True)
class Operator(ABC):
    """Its fields are arrays that describe it whole, so that a file can hold a real device's."""

    name: ClassVar[str]

    @classmethod
    @abstractmethod
    def draw(cls, shape: Shape, count: int, random: Generator) -> Self:
        """A random one that takes `count` measurements."""

    @property
    @abstractmethod
    def shape(self) -> Shape:
        """Of the image."""

    @abstractmethod
    def forward(self, image: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def adjoint(self, values: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class GaussianMatrix(Operator):
    name = "gaussian"
    #: m×H×W×C, of variance 1/m.
    matrix: np.ndarray

    @classmethod
    def draw(cls, shape: Shape, count: int, random: Generator) -> Self:
        if (entries := count * prod(shape)) > MAX_MATRIX_ENTRIES:
            raise AuroraError(
                f"a Gaussian matrix for this image would take {4 * entries / 1e9:,.1f} GB, past "
                f"the limit of {4 * MAX_MATRIX_ENTRIES / 1e9:.1f}; use the operator dct"
            )
        matrix = random.standard_normal((count, *shape), np.float32)
        matrix *= count**-0.5
        return cls(matrix)

    @property
    def shape(self) -> Shape:
        return self.matrix.shape[1:]

    def forward(self, image: np.ndarray) -> np.ndarray:
        return np.tensordot(self.matrix, image, image.ndim)

    def adjoint(self, values: np.ndarray) -> np.ndarray:
        return np.tensordot(values, self.matrix, 1)


@dataclass(frozen=True)
class _SampledTransform(Operator):
    """Multiplies by a mask, takes a unitary transform of each channel, and keeps a part of it."""

    #: H×W×C, each of magnitude 1.
    mask: np.ndarray
    #: Places in the flattened transform.
    kept: np.ndarray

    def __post_init__(self) -> None:
        if len(np.unique(self.kept % self.mask.size)) != len(self.kept):
            raise ValueError("`kept` lists a place twice")

    @classmethod
    def draw(cls, shape: Shape, count: int, random: Generator) -> Self:
        others = 1 + random.choice(prod(shape) - 1, count - 1, replace=False)
        return cls(cls._draw_mask(shape, random), np.sort(np.append(others, 0)))

    @staticmethod
    @abstractmethod
    def _draw_mask(shape: Shape, random: Generator) -> np.ndarray: ...

    @property
    def shape(self) -> Shape:
        return self.mask.shape

    def _sample(self, spectrum: np.ndarray) -> np.ndarray:
        return spectrum.ravel()[self.kept] * (self.mask.size / len(self.kept)) ** 0.5

    def _spread(self, values: np.ndarray) -> np.ndarray:
        spectrum = np.zeros(self.mask.size, values.dtype)
        spectrum[self.kept] = values * (self.mask.size / len(self.kept)) ** 0.5
        return spectrum.reshape(self.shape)


class FastDct(_SampledTransform):
    name = "dct"

    @staticmethod
    def _draw_mask(shape: Shape, random: Generator) -> np.ndarray:
        return random.choice(np.array([-1, 1], np.float32), shape)

    def forward(self, image: np.ndarray) -> np.ndarray:
        return self._sample(fft.dctn(self.mask * image, axes=(0, 1), norm="ortho"))

    def adjoint(self, values: np.ndarray) -> np.ndarray:
        return self.mask * fft.idctn(self._spread(values), axes=(0, 1), norm="ortho")


class CodedDiffraction(_SampledTransform):
    """Each coefficient gives two numbers: all real parts come first, then the imaginary ones.

    Counting both keeps D-AMP's σ estimate and its Onsager term right for a real image.
    """

    name = "diffraction"

    @staticmethod
    def _draw_mask(shape: Shape, random: Generator) -> np.ndarray:
        return np.exp(2j * np.pi * random.random(shape, np.float32))

    def forward(self, image: np.ndarray) -> np.ndarray:
        values = self._sample(fft.fft2(self.mask * image, axes=(0, 1), norm="ortho"))
        return np.concatenate([values.real, values.imag])

    def adjoint(self, values: np.ndarray) -> np.ndarray:
        real, imaginary = np.split(values, 2)
        spectrum = self._spread(real + 1j * imaginary)
        return (self.mask.conj() * fft.ifft2(spectrum, axes=(0, 1), norm="ortho")).real


OPERATORS: dict[str, type[Operator]] = {
    FastDct.name: FastDct,
    CodedDiffraction.name: CodedDiffraction,
    GaussianMatrix.name: GaussianMatrix,
}
