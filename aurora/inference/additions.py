"""Making pixel shuffles, residuals and skips part of the convolutions before them."""

import operator
from dataclasses import replace

import torch
from torch import fx

from aurora.inference.convolution import Conv, Filter
from aurora.inference.graph import RELUS, arguments, bypass, filter_of, fuse_relu, install

ADDS = (operator.add, torch.add, "add")


def fuse_additions(graph: fx.GraphModule) -> None:
    """For a graph that can stream: in any other, a sum may broadcast a picture's mean."""
    for node in list(graph.graph.nodes):
        if node.target is torch.pixel_shuffle:
            _fuse_shuffle(graph, node)
        elif node.target in ADDS and len(node.all_input_nodes) == 2 and not node.kwargs:
            _fuse_addition(graph, node)
        elif node.target in RELUS:
            fuse_relu(graph, node)
    graph.recompile()


def _fuse_shuffle(graph: fx.GraphModule, node: fx.Node) -> None:
    source, side = (
        node.all_input_nodes[0],
        arguments(node, "input upscale_factor")["upscale_factor"],
    )
    if (filter := _free(source)) and filter.groups == filter.shuffle == 1:
        order = torch.arange(filter.channels).view(-1, side**2).T.flatten()
        weight, bias = filter.weight[order], filter.bias[order]
        install(graph, source, Conv(replace(filter, weight=weight, bias=bias, shuffle=side)))
        bypass(node, source)


def _fuse_addition(graph: fx.GraphModule, node: fx.Node) -> None:
    # Only a convolution's result is taken as the addend: pixel values must stay in fp32.
    addend, source = sorted(node.all_input_nodes)  # In the order of the graph.
    filter, other = _free(source), filter_of(addend)
    if filter and other and not filter.relu and filter.channels == other.channels:
        install(graph, source, Conv(replace(filter, adds=True)))
        source.args = (*source.args, addend)
        bypass(node, source)


def _free(node: fx.Node) -> Filter | None:
    """The filter of a convolution that has one reader, and as yet no addend."""
    filter = filter_of(node)
    return filter if filter and len(node.users) == 1 and not filter.adds else None
