"""The built-in U-Net beside AuroraNet, ONNX Runtime and eager PyTorch, on 8-bit pixels."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from functools import partial
from itertools import product
from zlib import crc32

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from aurora.base.hardware import has_fast_bf16, has_int8
from aurora.bench.measure import Row, interleaved, matmul_rate, peak_memory_mb, seconds
from aurora.builtin import BUILTIN, builtin_weights
from aurora.inference import Denoiser
from aurora.inference.tiles import spans
from aurora.networks import Network
from aurora.networks.weights import Model, load_model

THUMBNAIL, SMALL, LARGE = "64×64", "1 MP", "12 MP"
SHAPES = {THUMBNAIL: (64, 64), SMALL: (1000, 1000), LARGE: (3000, 4000)}
#: At 12 MP AuroraNet takes a minute, so each contender runs once.
ROUNDS = {THUMBNAIL: 25, SMALL: 3, LARGE: 1}
FORMER, EAGER, ONNX = "AuroraNet", "eager fp32", "ONNX Runtime fp32"
#: The least ratios that are aimed for.
AIMS = {
    "fp32": {FORMER: 8, ONNX: 1.0},
    "bf16": {FORMER: 8, ONNX: 1.8},
    "int8": {FORMER: 8, ONNX: 3.0},
}
#: The least speed of each built-in model in fp32 at 1 MP, relative to the U-Net in ONNX Runtime.
MODEL_TARGETS = {"unet": 1.0, "equivariant": 0.8}
#: Whole, 12 MP would take the baselines several gigabytes, so they are given tiles.
BASELINE_TILE = 2048
ARITHMETIC = {"fp32": torch.float32, "bf16": torch.bfloat16, "int8": torch.int8}

#: By name and precision.
Contenders = dict[tuple[str, str], Callable[[np.ndarray], np.ndarray]]


def rows(device: torch.device, quick: bool) -> Iterator[Row]:
    """`quick` leaves out 12 MP on the CPU, whose baselines take minutes."""
    on_gpu = device.type == "cuda"
    model, former = (load_model(builtin_weights(ref)) for ref in (BUILTIN, f"{BUILTIN}:auroranet"))
    present = {"fp32": True, "bf16": has_fast_bf16(device), "int8": has_int8(device)}
    precisions = [precision for precision in present if present[precision]]
    contenders: Contenders = {
        (name, precision): Denoiser(weights, str(device), precision).denoise
        for precision in precisions
        for name, weights in ((BUILTIN, model), (FORMER, former))
    }
    for size in [LARGE] if on_gpu else [THUMBNAIL, SMALL, *[LARGE] * (not quick)]:
        yield from _size_rows(model, contenders, size, device)
    if not on_gpu:
        for precision in sorted(present.keys() - precisions):
            yield Row(f"Denoising in {precision}, CPU", "s", note="this CPU does not have it")
        yield Row("Denoising, 12 MP, GPU", "s", baseline_name=EAGER, note="not measured on a GPU")


def measure_builtin_models() -> Iterator[Row]:
    """Time each built-in model in fp32 on the CPU, against the default U-Net in ONNX Runtime."""
    models = {name: load_model(builtin_weights(f"{BUILTIN}:{name}")) for name in MODEL_TARGETS}
    contenders = {name: Denoiser(model, "cpu", "fp32").denoise for name, model in models.items()}
    unet = models["unet"]
    baseline = partial(_baseline, _onnx_runtime(unet), unet.network, torch.device("cpu"))
    for size in (THUMBNAIL, SMALL):
        image = _image(SHAPES[size])
        calls = {name: partial(work, image) for name, work in contenders.items()}
        times = interleaved(calls | {ONNX: partial(baseline, image)}, ROUNDS[size])
        for name, target in MODEL_TARGETS.items():
            yield Row(
                f"{BUILTIN}:{name} in fp32, {size}, CPU",
                "s",
                ours=times[name],
                baseline=times[ONNX],
                ratio=times[ONNX] / times[name],
                baseline_name=f"the U-Net in {ONNX}",
                target=None if size == THUMBNAIL else target,
            )


def _size_rows(model: Model, ours: Contenders, size: str, device: torch.device) -> Iterator[Row]:
    image, on_gpu = _image(SHAPES[size]), device.type == "cuda"
    where, rounds = ("GPU", 5) if on_gpu else ("CPU", ROUNDS[size])
    # Aurora computes a thumbnail in floating point, whatever it is asked.
    ours = {key: work for key, work in ours.items() if (key[1], size) != ("int8", THUMBNAIL)}
    times, gave_way = _times(ours | _baselines(model, size, device), image, rounds)
    operations = _operations_per_pixel(model.network) * image.shape[0] * image.shape[1]
    for precision in (precision for name, precision in ours if name == BUILTIN):
        taken, memory, share = times[BUILTIN, precision], None, None
        if size != THUMBNAIL:
            memory = peak_memory_mb(partial(ours[BUILTIN, precision], image), device)
            with suppress(AttributeError, TypeError, RuntimeError):  # int8's is a private call.
                share = operations / taken / matmul_rate(device, ARITHMETIC[precision])
        for name in (FORMER, ONNX, EAGER):
            key = name, precision if name == FORMER else "fp32"
            if key in times:
                noted = [each for each in (BUILTIN, name) if (each, precision) in gave_way]
                yield Row(
                    f"Denoising in {precision}, {size}, {where}, against {name}",
                    "s",
                    ours=taken,
                    baseline=times[key],
                    ratio=times[key] / taken,
                    baseline_name=name,
                    target=None if size == THUMBNAIL else AIMS[precision].get(name),
                    peak_memory_mb=memory,
                    ceiling_share=share,
                    note="; ".join(f"{each} gave way" for each in noted),
                )


def _baselines(model: Model, size: str, device: torch.device) -> Contenders:
    """Made anew for each size: ONNX Runtime keeps its memory, which would be counted as ours."""
    forwards: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {}
    if device.type != "cuda":
        forwards[ONNX] = _onnx_runtime(model)
    if device.type == "cuda" or size != LARGE:
        forwards[EAGER] = deepcopy(model.network).to(device)
    return {
        (name, "fp32"): partial(_baseline, forward, model.network, device)
        for name, forward in forwards.items()
    }


def _times(
    contenders: Contenders, image: np.ndarray, rounds: int
) -> tuple[dict[tuple[str, str], float], list[tuple[str, str]]]:
    """Each contender's seconds, and those in int8 whose result shows that they gave way."""
    digests = {}

    def run(key: tuple[str, str]) -> None:
        digests[key] = crc32(contenders[key](image)[::16].tobytes())

    calls = {key: partial(run, key) for key in contenders}
    if rounds > 1:
        times = interleaved(calls, rounds)
    else:  # The others are warm from the smaller sizes.
        contenders[ONNX, "fp32"](image[:BASELINE_TILE, :BASELINE_TILE])
        times = {key: seconds(call) for key, call in calls.items()}
    floating = {digest for (_, precision), digest in digests.items() if precision != "int8"}
    return times, [key for key in digests if key[1] == "int8" and digests[key] in floating]


@torch.inference_mode()
def _baseline(
    forward: Callable[[torch.Tensor], torch.Tensor],
    network: Network,
    device: torch.device,
    image: np.ndarray,
) -> np.ndarray:
    batch = torch.from_numpy(image).to(device).permute(2, 0, 1)[None].contiguous() / 255
    result = torch.empty_like(batch)
    axes = (spans(side, BASELINE_TILE, network.margin, network.grid) for side in image.shape[:2])
    for down, across in product(*axes):
        restored = forward(batch[..., down.read, across.read].contiguous())
        result[..., down.write, across.write] = restored[..., down.keep, across.keep]
    return (result[0].permute(1, 2, 0).clamp(0, 1) * 255).round().byte().cpu().numpy()


def _onnx_runtime(model: Model) -> Callable[[torch.Tensor], torch.Tensor]:
    from aurora.inference.onnx_export import onnx_runner, to_onnx  # a GPU host may lack ONNX

    run = onnx_runner(to_onnx(model)[0])
    return lambda batch: torch.from_numpy(run(batch.numpy()))


def _image(shape: tuple[int, int]) -> np.ndarray:
    """Faint, coarse noise like a camera's, on which int8 has no cause to give way."""
    height, width = shape
    noise = np.random.default_rng(0).integers(120, 137, (height // 2, width // 2, 3), np.uint8)
    return noise.repeat(2, axis=0).repeat(2, axis=1)


def _operations_per_pixel(network: Network) -> float:
    side = 64
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, network.channels, side, side))
    return counter.get_total_flops() / side**2
