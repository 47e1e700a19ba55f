"""Which device to compute on, and which arithmetic is fastest there."""

import ctypes
import logging
import os
import platform

import torch

from aurora.base.errors import AuroraError
from aurora.base.gpus import gpu_fault

#: The values of ONEDNN_MAX_CPU_ISA that keep torch's convolutions from using each instruction set.
_BELOW_VNNI = ("SSE41", "AVX", "AVX2", "AVX512_CORE")
_BELOW_BF16 = (*_BELOW_VNNI, "AVX2_VNNI", "AVX2_VNNI_2", "AVX512_CORE_VNNI")

logger = logging.getLogger(__name__)


def resolve_device(name: str | torch.device = "auto") -> torch.device:
    """Return the device that `name` requests, initialized. A CUDA device always has its index.

    `torch.device("cuda")` has the index None, selects no generator, and equals no tensor's device.
    """
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
        if name == "cuda" and (fault := gpu_fault(0)):
            logger.warning("Using the CPU, since %s", fault)
            name = "cpu"
    try:
        return torch.empty(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise AuroraError(f"this machine has no device '{name}'; use auto, cpu or cuda") from error


def has_fast_bf16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bf16. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and _can_use(("avx512_bf16",), _BELOW_BF16)


def has_int8(device: torch.device) -> bool:
    """Without VNNI, integer products overflow and are no faster."""
    return device.type == "cpu" and _can_use(("avx512_vnni", "avx_vnni"), _BELOW_VNNI)


def _can_use(features: tuple[str, ...], ceilings_below: tuple[str, ...]) -> bool:
    ceiling = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA", "")
    present = torch.cpu.get_capabilities()
    return ceiling.upper() not in ceilings_below and any(map(present.get, features))


def keep_freed_memory() -> None:
    """Have glibc reuse the memory of freed tensors, for the rest of the process.

    By default it hands them back to the system, and faulting them in again takes a seventh of
    a training step on a CPU.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, most_mappings = -1, -4
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 2**31 - 1)
        mallopt(most_mappings, 0)
