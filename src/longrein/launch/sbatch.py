"""The surroundings of `sbatch`: the variables that it reads, and the cluster's limits."""

import bisect
import os
import re
import subprocess
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from submitit.slurm import slurm as submitit_slurm

_DEFAULT_ARRAY = 1000
_GPUS, _MEMORY = ("GPUS_PER_NODE", "GPUS", "GPUS_PER_TASK"), ("MEM_PER_NODE", "MEM_PER_CPU", "MEM_PER_GPU")
# The variables that would beat a flag of the script, where they are not just named after it.
_VARIABLES = {"time": ("TIMELIMIT",), "requeue": ("REQUEUE", "NO_REQUEUE"), "cpus_per_task": ("CPUS_PER_GPU",)}
_VARIABLES |= dict.fromkeys(("mem", "mem_per_cpu", "mem_per_gpu"), _MEMORY)
_ALWAYS_OURS = ("ARRAY_INX", "OUTPUT", "ERROR", "OPEN_MODE", "SIGNAL", "WAIT", "CLUSTERS", *_GPUS)


def cluster(flags: Mapping[str, Any]) -> str | None:
    """The one that jobs go to, unless it is the default."""
    named = flags.get("clusters") or flags.get("cluster")
    return named or os.environ.get("SBATCH_CLUSTERS") or os.environ.get("SLURM_CLUSTERS") or None


@contextmanager
def environment(flags: Collection[str]) -> Iterator[None]:
    """Without the variables that would beat these flags, and without those of an allocation that this is called from,
    which would make a job fail."""
    beaten = {*_ALWAYS_OURS, *(name for flag in flags for name in _VARIABLES.get(flag, (flag.upper(),)))}
    beaten |= {"GRES"} if "gpu" in os.environ.get("SBATCH_GRES", "") else set()
    names = [name for name in os.environ if name.startswith("SBATCH_") and name.removeprefix("SBATCH_") in beaten]
    names += [name for name in os.environ if re.match("SLURMD?_(?!CONF)|SRUN_", name)]
    removed = {name: os.environ.pop(name) for name in names}
    try:
        yield
    finally:
        os.environ.update(removed)


@contextmanager
def leaving_out(flags: Collection[str]) -> Iterator[None]:
    """Within the block, submitit's batch scripts lack these flags. It has no setting for some that it always writes."""
    module: Any = submitit_slurm
    line = module._as_sbatch_flag
    module._as_sbatch_flag = lambda flag, value: "" if flag.replace("-", "_") in flags else line(flag, value)
    try:
        yield
    finally:
        module._as_sbatch_flag = line


def largest_array(cluster: str | None) -> int:
    command = ["scontrol", *([f"--clusters={cluster}"] if cluster else []), "show", "config"]
    try:
        with environment(()):
            config = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
    except (OSError, subprocess.SubprocessError):
        return _DEFAULT_ARRAY
    limits = re.findall(r"(?:MaxArraySize *= *|max_array_tasks=)(\d+)", config)
    return max(min(map(int, limits), default=_DEFAULT_ARRAY), 1)  # 0 turns arrays off.


def most_accepted(script: Callable[[int], str], up_to: int) -> int:
    """The largest array that would be accepted now. Nothing is submitted."""

    def is_refused(size: int) -> bool:
        return bool(
            subprocess.run(["sbatch", "--test-only"], input=script(size), capture_output=True, text=True).returncode
        )

    return bisect.bisect_left(range(1, up_to + 1), True, key=is_refused)
