"""Running a model on a batch whose channels may not be its own."""

from torch import Tensor

from aurora.base.errors import AuroraError
from aurora.networks.weights import Model


def takes_together(model: Model, count: int, rgb: bool) -> bool:
    """Whether `count` channels go through the network at once, or each as a grey picture."""
    wanted = model.network.channels
    if count == wanted and (count != 3 or rgb or not model.scaling.rgb):
        return True
    if wanted not in (1, 3):
        raise AuroraError(f"this model is for {wanted} channels, and the image has {count}")
    return False


def answer_to(model: Model, batch: Tensor, rgb: bool) -> Tensor:
    """For N×C×H×W patches, what `aurora denoise` would give. `rgb` says that they are colours."""
    network = model.network
    if takes_together(model, batch.shape[1], rgb):
        return network(batch)
    planes = batch.flatten(0, 1)[:, None].repeat(1, network.channels, 1, 1)
    return network(planes).mean(1).view(batch.shape)
