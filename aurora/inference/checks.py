"""What an array's channels are, and refusing arrays that would give a wrong picture."""

import numpy as np

from aurora.base.errors import AuroraError
from aurora.networks.channels import takes_together
from aurora.networks.weights import Model


def as_image(array: np.ndarray) -> np.ndarray:
    """A view of `array` as H×W×C."""
    if not isinstance(array, np.ndarray):
        raise AuroraError(
            f"an image must be a NumPy array, not {type(array).__name__}; use numpy.asarray"
        )
    if array.dtype.kind not in "uif" or array.dtype.itemsize > 8:
        raise AuroraError(f"pixels must be integers or floats of 8 to 64 bits, not {array.dtype}")
    if array.ndim not in (2, 3):
        raise AuroraError(f"expected one H×W or H×W×C image, not an array of shape {array.shape}")
    if array.size == 0:
        raise AuroraError(f"the image is empty: its shape is {array.shape}")
    return np.atleast_3d(array)


def colour_of(image: np.ndarray, alpha: bool | None = None) -> np.ndarray:
    """A view without alpha. Unless `alpha` says, that is the last of two or four channels."""
    count = image.shape[2]
    if alpha is None and count > 4 and count >= min(image.shape[:2]):
        raise AuroraError(
            f"an image must be H×W×C, and one of shape {image.shape} would have {count} channels; "
            "if it is C×H×W, use array.transpose(1, 2, 0), and if it has them, pass alpha=False"
        )
    if alpha and count == 1:
        raise AuroraError("an image with one channel has no alpha")
    return image[..., :-1] if alpha or (alpha is None and count in (2, 4)) else image


def channel_groups(model: Model, count: int, rgb: bool) -> list[slice]:
    """Which of a picture's `count` channels go through the network together."""
    if takes_together(model, count, rgb):
        return [slice(0, count)]
    return [slice(channel, channel + 1) for channel in range(count)]
