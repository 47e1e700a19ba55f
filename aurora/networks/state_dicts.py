"""Fitting another program's state dict to a network."""

import pickle
import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from aurora.base.errors import AuroraError

State = dict[str, Tensor]
#: Each layer's tensors by their last name, such as {"body.0": {"weight": …, "bias": …}}.
Layers = dict[str, State]

#: Where training scripts keep the weights in a checkpoint. An average is the better one.
_NESTS = "params_ema", "state_dict", "model_state_dict", "model", "params", "net", "network"
#: What DataParallel and torch.compile put before every name.
_WRAPPERS = re.compile(r"^((module|_orig_mod)\.)+")
#: It counts batches, and has no part in the result.
_COUNTER = "num_batches_tracked"


def read_state_dict(path: Path) -> tuple[State, bool]:
    """The tensors in a file, and whether it kept their order. Nothing in it is executed."""
    ordered = path.suffix.lower() != ".safetensors"
    try:
        content: Any = torch.load(path, "cpu", weights_only=True) if ordered else load_file(path)
    except OSError as error:
        raise AuroraError(f"cannot read {path}: {error.strerror or error}") from error
    except (pickle.UnpicklingError, SafetensorError, RuntimeError, EOFError, LookupError) as error:
        raise AuroraError(
            f"{path} is damaged, or holds more than tensors, which is unsafe to open; write the "
            "weights alone with torch.save(network.state_dict(), …)"
        ) from error
    while isinstance(content, Mapping) and (
        nests := [key for key in _NESTS if isinstance(content.get(key), Mapping)]
    ):
        content = content[nests[0]]
    items = content.items() if isinstance(content, Mapping) else []
    state = {_WRAPPERS.sub("", str(k)): v for k, v in items if isinstance(v, Tensor)}
    if not state:
        raise AuroraError(f"{path} holds no state dict")
    if spoilt := [name for name, tensor in state.items() if not tensor.isfinite().all()]:
        raise AuroraError(f"{path}: {spoilt[0]} has NaN or infinite values")
    return (state if ordered else {k: state[k] for k in sorted(state, key=_naturally)}), ordered


def fit(network: nn.Module, state: State, ordered: bool) -> str:
    """Load all of `state` into `network`, and say how its tensors were matched."""
    ours, theirs = _layers(network.state_dict()), _layers(state)
    norms = _norms_after_convolutions(network)
    if not any("running_var" in layer for layer in theirs.values()):
        # Published weights often have their batch norms folded into the convolutions.
        for norm in norms.values():
            _make_identity(network.get_submodule(norm))
            del ours[norm]
    by_name = ours.keys() == theirs.keys()
    partners = {name: name for name in ours} if by_name else _by_order(ours, theirs, ordered)

    spare_biases = {}
    for name, partner in partners.items():
        given = dict(theirs[partner])
        for part, tensor in ours[name].items():
            value = given.pop(part, torch.zeros_like(tensor) if part == "bias" else None)
            if value is None or value.shape != tensor.shape:
                found = "is missing" if value is None else f"is {list(value.shape)}"
                raise _misfit(
                    f"{partner}.{part} {found}, and {name}.{part} is {list(tensor.shape)}"
                )
            tensor.copy_(value)
        if "bias" in given and name in norms:
            spare_biases[norms[name]] = given.pop("bias")
        if given:
            raise _misfit(f"the network has no place for {partner}.{next(iter(given))}")
    for norm, bias in spare_biases.items():
        network.get_buffer(f"{norm}.running_mean").sub_(bias)
    return "by name" if by_name else "by order and shape"


def _layers(state: State) -> Layers:
    layers: Layers = defaultdict(dict)
    for name, tensor in state.items():
        layer, _, part = name.rpartition(".")
        if part != _COUNTER:
            layers[layer][part] = tensor
    return dict(layers)


def _by_order(ours: Layers, theirs: Layers, ordered: bool) -> dict[str, str]:
    """The nth layer of each shape goes to the nth of that shape."""
    wanted, offered = _by_shape(ours), _by_shape(theirs)
    for shape in {**wanted, **offered}:
        if len(wanted[shape]) != len(offered[shape]):
            raise _misfit(
                f"the file has {len(offered[shape])} layer(s) of shape {list(shape)}, "
                f"and the network {len(wanted[shape])}"
            )
        if not ordered and len({re.sub(r"\d+", "0", name) for name in offered[shape]}) > 1:
            raise _misfit(
                "their names differ, and safetensors keeps no order to tell "
                f"{offered[shape][0]} from {offered[shape][-1]}; import a .pth file"
            )
    return {a: b for shape in wanted for a, b in zip(wanted[shape], offered[shape], strict=True)}


def _by_shape(layers: Layers) -> dict[tuple[int, ...], list[str]]:
    groups = defaultdict(list)
    for name, layer in layers.items():
        groups[tuple(layer.get("weight", layer[min(layer)]).shape)].append(name)
    return groups


def _norms_after_convolutions(network: nn.Module) -> dict[str, str]:
    """The batch norm that directly follows each convolution that has one."""
    names = {module: name for name, module in network.named_modules()}
    return {
        names[conv]: names[norm]
        for stack in names
        if isinstance(stack, nn.Sequential)
        for conv, norm in pairwise(stack)
        if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
    }


def _make_identity(norm: Any) -> None:
    norm.reset_parameters()
    norm.running_var.sub_(norm.eps)


def _naturally(name: str) -> list[Any]:
    """So that layer 10 comes after layer 9."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def _misfit(problem: str) -> AuroraError:
    return AuroraError(f"the tensors do not fit the network: {problem}")
