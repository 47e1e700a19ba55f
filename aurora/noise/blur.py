"""Blur, followed by unclipped Gaussian noise. Beyond a patch, its edge repeats."""

from dataclasses import InitVar, dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from aurora.base.files import fingerprint
from aurora.noise.base import Level, Noise
from aurora.noise.white import Gaussian

GAUSSIAN_SIZE = 25
MAX_KERNEL_SIZE = 127
MAX_KERNEL_BYTES = 1_000_000


@dataclass(frozen=True, kw_only=True)
class Blur(Noise):
    """A 25×25 Gaussian whose deviation is `width` pixels."""

    kind = "blur"
    width: float = 1.6
    sigma: Level = 2.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.width <= 5:
            raise ValueError(f"width must be above 0 and at most 5, not {self.width}")

    @property
    def task(self) -> str:
        return f"deblur-{self.width:g}"

    def __call__(self, clean: Tensor, generator: torch.Generator) -> Tensor:
        blurred = gaussian_blur(clean, self.width, GAUSSIAN_SIZE)
        return Gaussian(sigma=self.sigma)(blurred, generator)


@dataclass(frozen=True, kw_only=True)
class Motion(Noise):
    """Convolution with the matrix in the text file `kernel`, scaled to a sum of 1.

    The file is read once, and the matrix goes with this object to the workers.
    """

    kind = "motion"
    kernel: str
    sigma: Level = 2.55
    #: A field, so that another matrix under the same name makes another run.
    digest: str = field(init=False, default="")
    #: Where a relative `kernel` starts.
    folder: InitVar[Path] = Path()

    symmetric = False

    def __post_init__(self, folder: Path) -> None:
        super().__post_init__()
        matrix = read_kernel(folder / Path(self.kernel).expanduser())
        vars(self).update(matrix=matrix, digest=fingerprint(matrix.tolist())[:8])

    @property
    def task(self) -> str:
        return f"deblur-motion-{self.digest}"

    @property
    def files(self) -> dict[str, str]:
        return {self.kernel: self.digest}

    def __call__(self, clean: Tensor, generator: torch.Generator) -> Tensor:
        blurred = _convolve(clean, torch.tensor(vars(self)["matrix"]))
        return Gaussian(sigma=self.sigma)(blurred, generator)


def read_kernel(path: Path) -> np.ndarray:
    """Rows of numbers, parted by spaces, tabs or commas."""
    try:
        if path.stat().st_size > MAX_KERNEL_BYTES:
            raise ValueError(f"it has more than {MAX_KERNEL_BYTES:,} bytes")
        lines = path.read_text("utf-8-sig").replace(",", " ").splitlines()
        matrix = np.loadtxt(lines, ndmin=2) if any(map(str.strip, lines)) else np.zeros((1, 1))
    except OSError as error:
        raise ValueError(f"cannot read the kernel {path}: {error.strerror}") from error
    except ValueError as error:
        raise ValueError(f"the kernel {path} must be rows of numbers in text: {error}") from error
    if max(matrix.shape) > MAX_KERNEL_SIZE:
        raise ValueError(f"the kernel {path} has more than {MAX_KERNEL_SIZE} rows or columns")
    if not 0 < matrix.sum() < np.inf:
        raise ValueError(f"the numbers in the kernel {path} must have a finite sum above 0")
    return matrix / matrix.sum()


def gaussian_blur(patches: Tensor, width: float, size: int) -> Tensor:
    taps = (-0.5 * ((torch.arange(size) - size // 2) / width).square()).softmax(dim=0)
    return _convolve(patches, taps.outer(taps))


def _convolve(patches: Tensor, kernel: Tensor) -> Tensor:
    """By FFT, whose cost does not grow with the kernel. Its centre is at size // 2."""
    rows, columns = kernel.shape
    sides = [(columns - 1) // 2, columns // 2, (rows - 1) // 2, rows // 2]
    padded = functional.pad(patches, sides, mode="replicate")
    shape, kernel = padded.shape[2:], kernel.to(patches, non_blocking=True)
    spectrum = torch.fft.rfft2(padded) * torch.fft.rfft2(kernel, shape)
    return torch.fft.irfft2(spectrum, shape)[..., rows - 1 :, columns - 1 :]
