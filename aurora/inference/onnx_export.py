"""ONNX files with free batch size, height and width."""

import json
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from copy import deepcopy
from io import BytesIO, StringIO
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from aurora.base.errors import AuroraError
from aurora.base.files import whole_file
from aurora.base.privacy import disable_telemetry
from aurora.images.enlarging import Enlarge
from aurora.images.ranges import LEAST_FILL, USUAL_FILL
from aurora.images.scaling import Scaling
from aurora.inference.graph import fused_graph
from aurora.inference.probe import Probe
from aurora.networks import Network
from aurora.networks.weights import Model

#: Batch size, height and width.
TRACED_SHAPE = (2, 64, 128)
CHECKED_SHAPES = ((1, 1, 1), (2, 45, 70), (1, 101, 33))
#: An export holds one side of each branch, and a network may take the other for large images.
LARGE_SHAPE = (1, 520, 1030)
#: In grey levels of 255.
TOLERANCE = 0.1
ANY_UNITS = (
    "image = pixels as finite floats in any units, and restored is in the same units. There is no "
    "range. Subtract an offset first only if float32 cannot resolve the noise beside it."
)
FREE_AXES = {0: "batch", 2: "height", 3: "width"}
NAMES: dict[str, Any] = {"input_names": ["image"], "output_names": ["restored"]}


def export_onnx(model: Model, path: Path, facts: Mapping[str, Any] = {}) -> float:
    """Write `path` only if ONNX Runtime agrees with PyTorch. Returns the gap, in grey levels.

    `facts` go into its metadata.
    """
    if path.suffix.lower() != ".onnx":
        raise AuroraError(f"the output must be a file whose name ends in .onnx, not '{path}'")
    exported, gap = to_onnx(model, facts)
    try:
        with whole_file(path) as partial:
            partial.write_bytes(exported)
    except OSError as error:
        raise AuroraError(f"cannot write {path}: {error.strerror}") from error
    return gap


def to_onnx(model: Model, facts: Mapping[str, Any] = {}) -> tuple[bytes, float]:
    """The first export that agrees with PyTorch, and its gap."""
    plain, faults = _plain(model), []
    count, *sides = TRACED_SHAPE
    for exporter in (_by_tracing, _by_torch_export):
        try:
            # They warn of what might not carry over to other sizes; `_largest_gap` finds out.
            with _silenced():
                graph = exporter(plain, torch.zeros(count, model.network.channels, *sides))
            exported = _described(graph, model, facts)
            gap = _largest_gap(plain, model.network, exported)
        except Exception as error:  # Exporters and runtimes have no common class of errors.
            faults.append(str(error).strip().partition("\n")[0] or type(error).__name__)
            continue
        if gap <= TOLERANCE:
            return exported, gap
        faults.append(f"ONNX Runtime differs from PyTorch by {gap:.2f} grey levels")
    raise AuroraError(
        f"this network cannot be exported, so nothing was written: {faults[0]}. Its `forward` must "
        "keep to operations that ONNX has, and not branch on the image's size or values"
    )


def _by_tracing(plain: nn.Module, example: Tensor) -> onnx.ModelProto:
    """The deprecated exporter, which is several times quicker and suits older runtimes."""
    file: Any = BytesIO()
    axes = {"image": FREE_AXES, "restored": FREE_AXES}
    torch.onnx.export(
        plain, (example,), file, dynamic_axes=axes, opset_version=17, dynamo=False, **NAMES
    )
    return onnx.load_from_string(file.getvalue())


def _by_torch_export(plain: nn.Module, example: Tensor) -> onnx.ModelProto:
    program: Any = torch.onnx.export(
        plain, (example,), dynamic_shapes=(FREE_AXES,), opset_version=18, verbose=False, **NAMES
    )
    return program.model_proto


def _described(graph: onnx.ModelProto, model: Model, given: Mapping[str, Any]) -> bytes:
    network, sizes = model.network, graph.graph.output[0].type.tensor_type.shape.dim
    sizes[1].dim_value = network.channels
    for axis, name in FREE_AXES.items():
        sizes[axis].dim_param = f"restored_{name}" if axis and model.scale > 1 else name
    facts = {**given, "network": network.name, "margin": network.margin, "grid": network.grid}
    facts |= {"task": model.task, "scale": model.scale, "provenance": json.dumps(model.provenance)}
    facts |= {"channels": network.channels, "scaling": json.dumps(model.scaling.to_json())}
    facts |= {"values": ANY_UNITS if network.is_equivariant else _instructions(model.scaling)}
    onnx.helper.set_model_props(graph, {name: str(value) for name, value in facts.items()})
    return graph.SerializeToString()


def _instructions(scaling: Scaling) -> str:
    """How to scale pixels, for someone who has the file and not the manual."""
    whole = "0 and the largest value of the type, or 1 for floats"
    found = (
        f"{whole}, if the picture has 8 bits or fills at least {LEAST_FILL:.0%} of that; otherwise "
        f"low is its least value, and high lies {1 / USUAL_FILL:g} times as far above that as its "
        "greatest, hot pixels aside. Use one range for all tiles and pages of a file, and one for "
        "each channel that is not a colour of RGB"
    )
    rule = whole if scaling.by_type else found
    if scaling.fixed:
        rule = f"{scaling.fixed}" + f" for {scaling.dtype}, and else {rule}" * bool(scaling.dtype)
    return (
        "image = (pixels - low) / (high - low), and pixels = low + restored * (high - low). "
        f"Low and high are {rule}."
    )


@contextmanager
def _silenced() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            yield
    finally:
        logging.disable(before)


def onnx_runner(exported: bytes) -> Callable[[np.ndarray], np.ndarray]:
    """ONNX Runtime on the CPU, with as many threads as torch has."""
    disable_telemetry()
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Its errors are raised as well.
    options.intra_op_num_threads = torch.get_num_threads()
    # Otherwise its threads spin on after a call, and slow whatever runs next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(exported, options, ["CPUExecutionProvider"])
    return lambda batch: session.run(None, {"image": batch})[0]


def _largest_gap(plain: nn.Module, network: Network, exported: bytes) -> float:
    """How far ONNX Runtime strays from PyTorch, in grey levels."""
    run, random = onnx_runner(exported), np.random.default_rng(0)
    branches = fused_graph(deepcopy(network).eval()) is None
    gaps = []
    for count, height, width in (*CHECKED_SHAPES, *[LARGE_SHAPE] * branches):
        batch = random.random((count, network.channels, height, width), np.float32)
        try:
            expected = plain(torch.tensor(batch)).numpy()
        except (RuntimeError, ValueError):
            if height * width > 1:
                raise
            continue  # One pixel cannot be reflected or normalised.
        gaps.append(np.abs(run(batch) - expected).max())
    return 255 * float(np.max(gaps))


def _plain(model: Model) -> nn.Module:
    """All that lies between a user's pixels and the result."""
    network = Probe(model.network).plain
    return network if model.scale == 1 else nn.Sequential(Enlarge(model.scale), network).eval()
