"""Trying a project's own network, loss and noise on one batch, before any worker starts."""

import torch
from torch import Tensor, nn

from aurora.base.errors import AuroraError
from aurora.base.own_code import OwnCode
from aurora.base.seeding import seeded
from aurora.networks import Network
from aurora.noise import Noise
from aurora.training.losses import Loss

#: How far beyond its margin a network is watched. One that reaches further still pools globally.
WATCHED_PIXELS = 48


def try_network(network: Network, code: OwnCode, patch: int) -> None:
    """`network` is spoilt afterwards."""
    with code.blamed(), seeded(0, torch.device("cpu")):
        network.to(memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        _answer(network, _batch(network.channels, patch, patch)).sum().backward()
        learnt = {name: p for name, p in network.named_parameters() if p.requires_grad}
        if unused := [name for name, parameter in learnt.items() if parameter.grad is None]:
            raise AuroraError(f"{code.reference} never uses its {unused[0]}; remove it")
        _answer(network.eval(), _batch(network.channels, 37, 51))
        if network.margin < (reach := _reach(network)) < network.margin + WATCHED_PIXELS:
            raise AuroraError(
                f"{code.reference} sees at least {reach} pixels to each side, but its margin is "
                f"{network.margin}, so its tiles would have seams; raise `margin`"
            )


def try_loss(loss: Loss, code: OwnCode, channels: int, patch: int) -> None:
    clean = _batch(channels, patch, patch)
    output = (0.9 * clean + 0.1 * clean.flip(3)).requires_grad_()
    with code.blamed():
        value = loss(output, clean)
        if not (isinstance(value, Tensor) and value.numel() == 1 and value.requires_grad):
            raise AuroraError(f"{code.reference} must return one number, computed from the output")
        twice = loss(output.repeat(2, 1, 1, 1), clean.repeat(2, 1, 1, 1))
    if value != 0 and torch.isclose(twice, value, rtol=1e-3, atol=0):
        raise AuroraError(
            f"{code.reference} averages over the batch, so its result would depend on the number "
            "of workers; sum instead, or multiply by len(clean)"
        )


def try_noise(noise: Noise, channels: int, patch: int) -> None:
    if not noise(_batch(channels, patch, patch), torch.Generator().manual_seed(0)).isfinite().all():
        raise AuroraError(f"{noise.kind} makes pixels that are NaN or infinite")


def _batch(channels: int, height: int, width: int, count: int = 4) -> Tensor:
    pixels = torch.rand(count, channels, height, width, generator=torch.Generator().manual_seed(0))
    return pixels.contiguous(memory_format=torch.channels_last)


def _answer(network: Network, batch: Tensor) -> Tensor:
    output = network(batch.clone())
    if not isinstance(output, Tensor) or output.shape != batch.shape:
        raise AuroraError(
            f"{network.name} must return a tensor of its input's shape, also for one of "
            f"{list(batch.shape)}; pad and crop in `forward` if need be"
        )
    return output


def _reach(network: Network) -> int:
    """How far from the middle pixels of its input their gradient spreads."""
    for parameter in network.parameters():
        if not parameter.any():  # A layer that starts at zero would hide those before it.
            nn.init.normal_(parameter, std=0.1)
    middle = network.margin + WATCHED_PIXELS
    image = _batch(network.channels, 2 * middle + 1, 16, count=1)
    reaches = [0]
    for axis, probe in ((2, image), (3, image.mT)):
        probe = probe.clone().requires_grad_()
        (gradient,) = torch.autograd.grad(_answer(network, probe).select(axis, middle).sum(), probe)
        reaches += (gradient.nonzero()[:, axis] - middle).abs().tolist()
    return max(reaches)
