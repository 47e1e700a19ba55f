"""A network as a graph in which batch norms and ReLUs are part of their convolutions.

The graph comes from tracing `forward`, so a new network gets these rewrites without asking.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

from aurora.inference.convolution import Conv, Filter, RowsColumns
from aurora.networks.base import PixelConv
from aurora.networks.local import LocalOperator

RELUS = (F.relu, torch.relu, "relu", "relu_")
#: Modules that are recorded as the functions that they call.
OPENED = (
    *(nn.Conv2d, nn.ReLU, nn.Sigmoid, nn.Tanh, nn.Identity),
    *(nn.ConstantPad2d, nn.ReplicationPad2d, nn.ReflectionPad2d),
    *(nn.PixelShuffle, nn.PixelUnshuffle, nn.MaxPool2d, nn.AvgPool2d, nn.Upsample),
)
#: Tracing patches nn.Module for the whole process.
_TRACING = threading.Lock()


class _Tracer(fx.Tracer):
    """Records convolutions and activations as functions, with their weights as constants."""

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        if isinstance(m, LocalOperator):
            return True
        return not isinstance(m, OPENED) and super().is_leaf_module(m, module_qualified_name)

    def getattr(self, attr: str, attr_val: Any, parameter_proxy_cache: dict[str, Any]) -> Any:
        # Arithmetic on weights, such as masking, is then done once, while tracing.
        return attr_val

    def call_module(self, m: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if not any(isinstance(value, fx.Proxy) for value in (*args, *kwargs.values())):
            return forward(*args, **kwargs)  # Constants, or another thread's work.
        if isinstance(m, nn.Dropout | nn.Dropout2d) and not m.training:
            return args[0]
        result = super().call_module(m, forward, args, kwargs)
        if isinstance(m, PixelConv):
            result.node.meta["exact"] = True
        return result


def fused_graph(network: nn.Module) -> fx.GraphModule | None:
    """None if `forward` branches on its input. The graph shares `network`'s other modules.

    Tracing misreads some code, such as `+=` on a tensor with two names, so check the result.
    """
    try:
        with _TRACING:
            graph = fx.GraphModule(network, _Tracer().trace(network))
        _mark_pixel_readers(graph)
        _fuse(graph)
    except Exception:  # Anyone's `forward` may raise anything when it is given no real tensor.
        return None
    return graph


def _fuse(graph: fx.GraphModule) -> None:
    for node in list(graph.graph.nodes):
        if node.target is torch.conv2d:
            _adopt_convolution(graph, node)
        elif node.target in RELUS:
            fuse_relu(graph, node)
        elif isinstance(module_of(node), nn.BatchNorm2d):
            _fold_batch_norm(graph, node)
    graph.recompile()


def _mark_pixel_readers(graph: fx.GraphModule) -> None:
    """Treat as a `PixelConv` each convolution that the image reaches through no other."""
    pixels: set[fx.Node] = set()
    for node in graph.graph.nodes:
        if node.op == "placeholder" or pixels.intersection(node.all_input_nodes):
            if node.target is torch.conv2d:
                node.meta["exact"] = True
            elif node.target not in ("size", getattr):
                pixels.add(node)


def module_of(node: fx.Node) -> nn.Module | None:
    owner = node.graph.owning_module
    return owner.get_submodule(str(node.target)) if owner and node.op == "call_module" else None


def filter_of(node: fx.Node) -> Filter | None:
    return conv.filter if isinstance(conv := module_of(node), Conv) else None


def filters(graph: fx.GraphModule) -> dict[fx.Node, Filter]:
    return {node: filter for node in graph.graph.nodes if (filter := filter_of(node))}


def arguments(node: fx.Node, names: str) -> dict[str, Any]:
    """A call's arguments by name, given the names of its parameters in order."""
    return dict(zip(names.split(), node.args, strict=False)) | node.kwargs


def install(graph: fx.GraphModule, node: fx.Node, conv: Conv) -> None:
    graph.add_submodule(str(node.target), conv)


def joins_channels(node: fx.Node) -> bool:
    dimension = node.args[1] if len(node.args) > 1 else node.kwargs.get("dim")
    return node.target in (torch.cat, torch.concat) and dimension in (1, -3)


def _adopt_convolution(graph: fx.GraphModule, node: fx.Node) -> None:
    given: dict[str, Any] = {"bias": None, "stride": 1, "padding": 0, "dilation": 1, "groups": 1}
    given |= arguments(node, "input weight bias stride padding dilation groups")
    features = given.pop("input")
    constants = [source for source in node.all_input_nodes if source is not features]
    if any(constant.op != "get_attr" for constant in constants):
        return  # Its kernel depends on the image.
    weight, bias = (
        source and attrgetter(source.target)(graph).detach()
        for source in (given["weight"], given["bias"])
    )
    padding, dilation = given["padding"], both(given["dilation"])
    if isinstance(padding, str):
        overlaps = [
            (size - 1) * step for size, step in zip(weight.shape[2:], dilation, strict=True)
        ]
        if any(overlap % 2 for overlap in overlaps):
            return
        padding = [overlap // 2 if padding == "same" else 0 for overlap in overlaps]
    filter = Filter(
        weight,
        weight.new_zeros(len(weight)) if bias is None else bias,
        both(given["stride"]),
        both(padding),
        dilation,
        given["groups"],
        exact=node.meta.get("exact", False),
    )
    node.op, node.target, node.args, node.kwargs = "call_module", f"_{node.name}", (features,), {}
    install(graph, node, Conv(filter))
    for constant in constants:
        if not constant.users:
            graph.graph.erase_node(constant)


def both(value: int | Sequence[int]) -> RowsColumns:
    return (value[0], value[-1]) if isinstance(value, Sequence) else (value, value)


def fuse_relu(graph: fx.GraphModule, node: fx.Node) -> None:
    if sources := _linear_sources(node.all_input_nodes[0]):
        for source, filter in sources.items():
            install(graph, source, Conv(replace(filter, relu=True)))
        bypass(node, node.all_input_nodes[0])


def _fold_batch_norm(graph: fx.GraphModule, node: fx.Node) -> None:
    norm: Any = module_of(node)
    sources = _linear_sources(node.all_input_nodes[0])
    if not (sources and norm.affine and norm.track_running_stats):
        return
    gain: Tensor = norm.weight * (norm.running_var + norm.eps).rsqrt()
    offset: Tensor = norm.bias - gain * norm.running_mean
    start = 0
    for source, filter in sources.items():
        own = slice(start, start := start + len(filter.weight))
        weight = filter.weight * gain[own, None, None, None]
        bias = filter.bias * gain[own] + offset[own]
        install(graph, source, Conv(replace(filter, weight=weight, bias=bias)))
    bypass(node, node.all_input_nodes[0])


def _linear_sources(node: fx.Node) -> dict[fx.Node, Filter]:
    """The convolutions whose channels make up `node`, if all are free to be changed."""
    parts: Any = node.args[0] if joins_channels(node) else [node]
    sources = {
        part: filter
        for part in parts
        if (filter := filter_of(part)) and not filter.relu and len(part.users) == 1
    }
    return sources if len(node.users) == 1 and len(sources) == len(parts) else {}


def bypass(node: fx.Node, source: fx.Node) -> None:
    node.replace_all_uses_with(source)
    node.graph.erase_node(node)
