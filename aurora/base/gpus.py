"""Whether torch can compute on a GPU. Ray and the driver's tools list cards that it cannot."""

import json
import shutil
import subprocess
import sys
from functools import cache

import torch


def gpu_fault(index: int) -> str:
    """Why an operation does not run on this CUDA device, or nothing if it does."""
    if torch.backends.mps.is_available():
        return "Aurora does not train on Apple's GPUs"
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is built without CUDA; install a build that has it"
    try:
        torch.ones(1, device=f"cuda:{index}").add(1).item()
    except RuntimeError as error:
        cause = str(error).strip().splitlines()[0]
        return f"GPU {index} fails under torch for CUDA {torch.version.cuda} ({cause})"
    return ""


@cache
def local_gpu_faults() -> tuple[str, ...]:
    """The `gpu_fault` of each GPU of this machine."""
    if cards := torch.cuda.device_count():
        # In a process of its own, or this one would hold memory on every card until it ends.
        command = [sys.executable, "-P", __file__, str(cards)]
        trial = subprocess.run(command, capture_output=True, text=True)
        if trial.returncode:
            return (f"a first operation ended its process with status {trial.returncode}",) * cards
        return tuple(json.loads(trial.stdout.splitlines()[-1]))
    unseen_card = torch.backends.mps.is_available() or shutil.which("nvidia-smi")
    return (gpu_fault(0),) if unseen_card else ()


if __name__ == "__main__":
    print(json.dumps([gpu_fault(index) for index in range(int(sys.argv[1]))]))
