"""How many runs fit on this machine's GPUs. It asks nvidia-smi, since asking CUDA would leave a context on each GPU."""

import os
import subprocess
from collections.abc import Collection

_RUN_MIB = 1900  # a process's CUDA context and libraries, with small networks
_QUERY = ["nvidia-smi", "--query-gpu=index,uuid,memory.free,compute_mode", "--format=csv,noheader,nounits"]


def runs_per_gpu(indices: Collection[int]) -> int:
    """Return how many runs fit on the fullest of these visible GPUs. An unknown or exclusive-mode GPU takes one."""
    try:
        lines = subprocess.run(_QUERY, capture_output=True, text=True, check=True, timeout=60).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return 1
    gpus = [fields for line in lines if len(fields := line.split(", ")) == 4]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [visible.split(",")[index].strip() if visible else str(index) for index in indices]
    return min(_room(name, gpus) for name in names)


def _room(name: str, gpus: list[list[str]]) -> int:
    """Return how many runs fit on one GPU. `name` is its index, or the start of its UUID."""
    for index, uuid, free, mode in gpus:
        if (name == index or uuid.startswith(name)) and mode == "Default" and free.isdigit():
            return max(int(free) // _RUN_MIB, 1)
    return 1
