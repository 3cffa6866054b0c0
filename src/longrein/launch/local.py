"""The launcher that trains several runs at once on this machine."""

import json
import logging
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import torch

from longrein.assembly.footprint import buffer_bytes, cores_here
from longrein.core.ranges import Count
from longrein.errors import Interrupted, LongreinError
from longrein.launch.base import PLANNED, Job, Launcher, claim
from longrein.launch.supervisor import gpu_slots, supervise
from longrein.launch.watching import CombinedProgress
from longrein.status import survey
from longrein.store import files
from longrein.store.directory import RunDirectory

log = logging.getLogger(__name__)

_PROCESS_BYTES = 1e9
_RUN_MIB = 1900  # a process's CUDA context and libraries, with small networks
_QUERY = ["nvidia-smi", "--query-gpu=index,uuid,memory.free,compute_mode", "--format=csv,noheader,nounits"]


@dataclass(kw_only=True)
class Local(Launcher):
    """Starts a process for each run on this machine.

    Args:
        parallelism: The number of runs at once. With null, as many as cores, memory and GPUs allow.
        wait: Wait for the runs. With false, they go on in the background.
    """

    parallelism: Count | None = None

    def describe(self, root: Path, jobs: Sequence[Job]) -> str:
        return f"They would run {len(self._slots(jobs))} at a time on this machine."

    def launch(self, root: Path, jobs: Sequence[Job]) -> None:
        slots, runs = self._slots(jobs), [job.directory for job in jobs]
        log.info(f"Running {len(slots)} at a time.")
        if not self.wait:
            _detach(root, jobs)
            return
        with claim(root, runs), closing(CombinedProgress(jobs)) as progress:
            due = 0.0

            def each_turn() -> None:
                nonlocal due
                if time.monotonic() >= due:
                    progress.refresh()
                    due = time.monotonic() + 1 + len(jobs) / 100

            if received := supervise(runs, slots, each_turn=each_turn):
                raise Interrupted(received)

    def room(self, jobs: Sequence[Job], most: int) -> int:
        return math.ceil(len(self._slots([*jobs] * most)) / len(jobs))

    def serve(self, root: Path, like: Sequence[Job], more: Callable[[], Sequence[Job] | None]) -> None:
        with claim(root, []) as add:

            def each_turn() -> list[RunDirectory] | None:
                if (jobs := more()) is None:
                    return None
                add(runs := [job.directory for job in jobs])
                return runs

            if received := supervise([], self._slots(like), each_turn=each_turn):
                raise Interrupted(received)

    def _slots(self, jobs: Sequence[Job]) -> list[dict[str, str]]:
        ranks = max(job.config["processes"] for job in jobs)
        memory = psutil.virtual_memory().available // (
            ranks * _PROCESS_BYTES + max(buffer_bytes(job.config) for job in jobs)
        )
        fitting = max(min(cores_here() // max(job.cpus for job in jobs), int(memory)), 1)
        devices = {job.config["device"] for job in jobs} - {"cpu"}
        gpus = torch.cuda.device_count() if devices else 0
        named = {int(device.partition(":")[2]) for device in devices if ":" in device}
        if gpus and not self.parallelism:
            fitting = min(
                fitting, _runs_per_gpu(named) if named else max(_runs_per_gpu(range(gpus)) * gpus // ranks, 1)
            )
        return gpu_slots(min(self.parallelism or fitting, len(jobs)), 0 if named else gpus, ranks)


def _runs_per_gpu(indices: Collection[int]) -> int:
    """Return how many runs fit on the fullest of these visible GPUs. An unknown or exclusive-mode GPU takes one.

    It asks nvidia-smi, since asking CUDA would leave a context on each GPU.
    """
    try:
        lines = subprocess.run(_QUERY, capture_output=True, text=True, check=True, timeout=60).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return 1
    gpus = [fields for line in lines if len(fields := line.split(", ")) == 4]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [visible.split(",")[index].strip() if visible else str(index) for index in indices]
    return min(_runs_on(name, gpus) for name in names)


def _runs_on(name: str, gpus: list[list[str]]) -> int:
    """Return how many runs fit on one GPU. `name` is its index, or the start of its UUID."""
    for index, uuid, free, mode in gpus:
        if (name == index or uuid.startswith(name)) and mode == "Default" and free.isdigit():
            return max(int(free) // _RUN_MIB, 1)
    return 1


def _detach(root: Path, jobs: Sequence[Job]) -> None:
    """Hand the launch to a process that outlives the terminal, and return once that process has queued the runs."""
    command = [sys.executable, "-P", "-m", "longrein", "resume", str(root), "launcher.wait=true"]
    output_file = files.unused_name(root / "launcher.log")
    with files.writing(output_file), output_file.open("xb") as output, tempfile.TemporaryFile("w+") as planned:
        json.dump([str(job.directory.path) for job in jobs], planned)
        planned.seek(0)
        streams: dict[str, Any] = {"stdin": planned, "stdout": output, "stderr": output}
        process = subprocess.Popen(command, env=os.environ | {PLANNED: "1"}, start_new_session=True, **streams)
    while not survey.survey([jobs[-1].directory])[0].is_active:
        if process.poll() is not None:
            if process.returncode:
                raise LongreinError(f"The launch failed. See {output_file}.")
            return
        time.sleep(0.1)
    log.info(f"Started in the background, as process {process.pid}. It logs to {output_file}.")
