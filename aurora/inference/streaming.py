"""Running a graph down an image a few rows at a time, computing no row twice.

Each step keeps the rows that its next output still needs, so the features of a large image are
never all in memory. A skip's rows wait in a queue until the coarser levels have caught up.
"""

import operator
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, pairwise, repeat
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

from aurora.inference.convolution import Conv
from aurora.inference.graph import RELUS, arguments, both, joins_channels, module_of
from aurora.inference.rows import Queue, joined
from aurora.inference.tiles import spans
from aurora.networks.local import LocalOperator

POINTWISE_MODULES = (nn.BatchNorm2d, nn.LeakyReLU, nn.PReLU, nn.GELU, nn.SiLU)
POINTWISE_CALLS = (
    *RELUS,
    *(operator.add, operator.sub, operator.mul, operator.truediv, operator.neg),
    *(torch.add, torch.sub, torch.mul, torch.sigmoid, torch.tanh, F.leaky_relu, F.gelu, F.silu),
    *("add", "sub", "mul", "sigmoid", "tanh", "abs", "clamp", "float", "to"),
)

#: A `LocalOperator` recomputes its margins, so it waits for this many times as many new rows.
ROWS_PER_MARGIN = 4
#: It is called on at most this many columns at once, which bounds its temporary tensors.
MAX_COLUMNS = 1024

#: A step takes each input's new rows, if any, and whether they are the last.
Step = Callable[[dict[fx.Node, Tensor | None], bool], Tensor | None]


def can_stream(graph: fx.GraphModule) -> bool:
    """Whether every operation is known to treat all rows alike and to look only nearby."""
    return all(_step(graph, node) for node in _operations(graph))


def stream(graph: fx.GraphModule, strips: Iterable[Tensor]) -> Iterator[Tensor]:
    """Yield the answer to the image that `strips` make up, from the top. It may write to them."""
    image, *_, output = graph.graph.nodes
    steps = {node: step for node in _operations(graph) if (step := _step(graph, node))}
    last_reader = {source: node for node in graph.graph.nodes for source in node.all_input_nodes}
    ended: set[fx.Node] = set()
    for strip, following in pairwise(chain(strips, repeat(None))):
        fresh: dict[fx.Node, Tensor | None] = {image: strip}
        if following is None:
            ended.add(image)
        for node, step in steps.items():
            inputs = {
                source: fresh.pop(source) if last_reader[source] is node else fresh[source]
                for source in node.all_input_nodes
            }
            is_last = ended.issuperset(inputs)
            fresh[node] = None if node in ended else step(inputs, is_last)
            del inputs
            # After the last strip, a `LocalOperator` may need further rounds to release its rows.
            if is_last and not (isinstance(step, _OverlappingStrips) and step.output.rows):
                ended.add(node)
        if (finished := fresh[output.all_input_nodes[0]]) is not None:
            yield finished
        if output.all_input_nodes[0] in ended:
            return


def _operations(graph: fx.GraphModule) -> list[fx.Node]:
    return list(graph.graph.nodes)[1:-1]


def _step(graph: fx.GraphModule, node: fx.Node) -> Step | None:
    module = module_of(node)
    if isinstance(module, Conv):
        f = module.filter
        return _Window(node, module) if max(f.stride[0] - 1, f.padding[0]) <= f.overlap else None
    if isinstance(module, LocalOperator):
        return _OverlappingStrips(node, module)
    pointwise = isinstance(module, POINTWISE_MODULES) or node.target in POINTWISE_CALLS
    if pointwise or joins_channels(node) or _is_channel_slice(node):
        return _Join(graph, node)
    if len(node.all_input_nodes) != 1:
        return None
    if node.target is F.pad:
        given = arguments(node, "input pad mode value")
        plain = given["mode"] != "circular" and len(given["pad"]) == 4 and min(given["pad"]) >= 0
        return _Border(given["pad"], given["mode"], given["value"]) if plain else None
    return _Join(graph, node, group) if (group := _rows_in_group(node, module)) else None


def _is_channel_slice(node: fx.Node) -> bool:
    index = node.args[1] if node.target is operator.getitem else None
    return isinstance(index, tuple) and len(index) == 2 and all(type(i) is slice for i in index)


def _rows_in_group(node: fx.Node, module: nn.Module | None) -> int | None:
    """For a change of scale that takes the rows in groups, and each group by itself."""
    if node.target is torch.pixel_shuffle:
        return 1
    if node.target is torch.pixel_unshuffle:
        return arguments(node, "input downscale_factor")["downscale_factor"]
    if node.target is F.interpolate:
        given = arguments(node, "input size scale_factor mode")
        exact = both(given["scale_factor"] or 0)[0] in (2, 4, 8)
        return 1 if given["mode"] == "nearest" and exact else None
    if node.target in (F.max_pool2d, F.avg_pool2d):
        given = arguments(node, "input kernel_size stride padding")
        size = both(given["kernel_size"])
        apart = both(given.get("stride") or size) == size and both(given.get("dilation", 1))[0] == 1
        return size[0] if apart and not any(both(given.get("padding", 0))) else None
    if type(module) is nn.ConvTranspose2d and module.kernel_size == module.stride:
        plain = (*module.padding, *module.output_padding, *module.dilation) == (0, 0, 0, 0, 1, 1)
        return 1 if plain else None
    return None


class _Window:
    """A convolution, which holds back the rows that overlap its next strip."""

    def __init__(self, node: fx.Node, conv: Conv) -> None:
        self.conv, self.sources = conv, node.args
        self.features, self.addend = Queue(), Queue()
        self.above = conv.filter.padding[0]

    def __call__(self, inputs: dict[Any, Tensor | None], last: bool) -> Tensor | None:
        f = self.conv.filter
        if (strip := inputs[self.sources[0]]) is not None:
            self.features.add(self.conv.accept(strip))
        if f.adds:
            self.addend.add(inputs[self.sources[1]])
        above, waiting = self.above, self.features.rows
        stride, below = f.stride[0], f.padding[0] if last else 0
        ready = (above + waiting + below - f.overlap - 1) // stride + 1
        if f.adds and not last:
            ready = min(ready, self.addend.rows // f.shuffle)
        if ready <= 0 or (ready * stride < above and not last):
            return None
        if last:
            strips = self.features.take(waiting)
        else:
            read = (ready - 1) * stride + f.overlap + 1 - above
            strips = self.features.take(read, keep=f.overlap + 1 - stride)
        self.above = 0
        addend = self.addend.take(ready * f.shuffle) if f.adds else []
        return self.conv.on_strips(strips, above, below, addend)


class _OverlappingStrips:
    """A `LocalOperator`, called on strips that overlap by its margin."""

    def __init__(self, node: fx.Node, module: LocalOperator) -> None:
        self.node, self.module = node, module
        self.margin = module.margin + -module.margin % module.grid
        self.inputs, self.output = {source: Queue() for source in node.all_input_nodes}, Queue()
        #: How many of the queued input rows are context, with their output already computed.
        self.context_rows = 0
        self.strip_rows = 0

    def __call__(self, inputs: dict[fx.Node, Tensor | None], last: bool) -> Tensor | None:
        for source, queue in self.inputs.items():
            queue.add(strip := inputs[source])
            self.strip_rows = max(self.strip_rows, 0 if strip is None else strip.shape[2])
        row_count = min(queue.rows for queue in self.inputs.values())
        aligned_count = row_count - row_count % self.module.grid
        if last:
            self._compute_rows(row_count, row_count)
        elif aligned_count - self.margin - self.context_rows > ROWS_PER_MARGIN * self.margin:
            self._compute_rows(aligned_count, aligned_count - self.margin)
        # Released at the input's rate, so that the convolutions' strips still fit the cache.
        ready = min(self.output.rows, self.strip_rows)
        return joined(self.output.take(ready)) if ready else None

    def _compute_rows(self, row_count: int, stop: int) -> None:
        """Read `row_count` input rows, and queue the output up to row `stop`."""
        if stop == self.context_rows:
            return
        keep = row_count - max(stop - self.margin, 0)
        strips = {node: joined(queue.take(row_count, keep)) for node, queue in self.inputs.items()}
        width, output = next(iter(strips.values())).shape[3], None
        for span in spans(width, MAX_COLUMNS, self.margin, self.module.grid):
            columns = {node: strip[..., span.read] for node, strip in strips.items()}
            args, kwargs = fx.map_arg((self.node.args, self.node.kwargs), columns.__getitem__)
            result = self.module(*args, **kwargs)[:, :, self.context_rows : stop, span.keep]
            if output is None:
                # Separate tensors, so that each is freed as soon as it has been consumed.
                shapes = (part.shape[:3] for part in result.split(self.strip_rows, dim=2))
                output = [result.new_empty(*shape, width) for shape in shapes]
            for strip, part in zip(output, result.split(self.strip_rows, dim=2), strict=True):
                strip[..., span.write] = part
        for strip in output or ():
            self.output.add(strip)
        self.context_rows = min(self.margin, stop)


class _Border:
    """Padding, of which only the first strip gets the top, and the last the bottom."""

    def __init__(self, sides: tuple[int, ...], mode: str, value: float | None) -> None:
        self.left, self.right, self.top, self.bottom = sides
        self.mode, self.value, self.queue = mode, value, Queue()

    def __call__(self, inputs: dict[fx.Node, Tensor | None], last: bool) -> Tensor | None:
        self.queue.add(*inputs.values())
        # Either end must come with the rows that it reflects.
        ready = self.queue.rows - (0 if last else self.bottom + 1)
        if ready <= self.top and not last:
            return None
        sides = self.left, self.right, self.top, self.bottom if last else 0
        self.top = 0
        return F.pad(joined(self.queue.take(ready)), sides, self.mode, self.value)


class _Join:
    """An operation on single rows or groups, which queues each input until all have caught up."""

    def __init__(self, graph: fx.GraphModule, node: fx.Node, group: int = 1) -> None:
        self.node, self.group = node, group
        self.perform = getattr(fx.Interpreter(graph), node.op)
        self.queues = {source: Queue() for source in node.all_input_nodes}

    def __call__(self, inputs: dict[fx.Node, Tensor | None], last: bool) -> Tensor | None:
        for source, queue in self.queues.items():
            queue.add(inputs[source])
        ready = min(queue.rows for queue in self.queues.values())
        if self.group > 1 and not last:  # A pooling refuses a last few rows that come alone.
            ready -= self.group + ready % self.group
        if ready <= 0:
            return None
        values = {source: joined(queue.take(ready)) for source, queue in self.queues.items()}
        args, kwargs = fx.map_arg((self.node.args, self.node.kwargs), values.__getitem__)
        return self.perform(self.node.target, args, kwargs)
