"""Helpers for calling `sbatch`: its environment variables, the flags of its script, and the cluster's limits."""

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
# The SBATCH_ variables that override a flag of the script, for flags whose variable is not simply named after them.
_VARIABLES = {"time": ("TIMELIMIT",), "requeue": ("REQUEUE", "NO_REQUEUE"), "cpus_per_task": ("CPUS_PER_GPU",)}
_VARIABLES |= dict.fromkeys(("mem", "mem_per_cpu", "mem_per_gpu"), _MEMORY)
_ALWAYS_OURS = ("ARRAY_INX", "OUTPUT", "ERROR", "OPEN_MODE", "SIGNAL", "WAIT", "CLUSTERS", *_GPUS)


def cluster(flags: Mapping[str, Any]) -> str | None:
    """Return the name of the cluster that jobs go to, or None for the default one."""
    named = flags.get("clusters") or flags.get("cluster")
    return named or os.environ.get("SBATCH_CLUSTERS") or os.environ.get("SLURM_CLUSTERS") or None


@contextmanager
def environment(flags: Collection[str]) -> Iterator[None]:
    """Unset, within the block, the environment variables that would override these flags. Those of an enclosing SLURM
    allocation are unset too, since they would make the job fail."""
    overriding = {*_ALWAYS_OURS, *(name for flag in flags for name in _VARIABLES.get(flag, (flag.upper(),)))}
    overriding |= {"GRES"} if "gpu" in os.environ.get("SBATCH_GRES", "") else set()
    names = [name for name in os.environ if name.startswith("SBATCH_") and name.removeprefix("SBATCH_") in overriding]
    names += [name for name in os.environ if re.match("SLURMD?_(?!CONF)|SRUN_", name)]
    removed = {name: os.environ.pop(name) for name in names}
    try:
        yield
    finally:
        os.environ.update(removed)


@contextmanager
def leaving_out(flags: Collection[str]) -> Iterator[None]:
    """Drop these flags from submitit's batch scripts within the block. It has no setting to leave some of them out."""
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
    """Return the size of the largest job array that SLURM would accept now. Nothing is submitted."""

    def is_refused(size: int) -> bool:
        trial = subprocess.run(["sbatch", "--test-only"], input=script(size), capture_output=True, text=True)
        return trial.returncode != 0

    return bisect.bisect_left(range(1, up_to + 1), True, key=is_refused)
