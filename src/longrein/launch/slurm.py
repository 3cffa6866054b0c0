"""Runs as a SLURM job array, through submitit."""

import logging
import math
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

import submitit
from pydantic import AfterValidator, BeforeValidator, StrictBool
from submitit.core.utils import FailedJobError
from submitit.slurm.slurm import _make_sbatch_string

from longrein.assembly.footprint import buffer_bytes
from longrein.core.ranges import Count, Natural
from longrein.errors import ConfigError, LongreinError
from longrein.launch.base import Job, Launcher
from longrein.launch.slurm_job import PackedRuns
from longrein.runs.stop_signals import StopSignals
from longrein.store import files

log = logging.getLogger(__name__)

_LARGEST_ARRAY = 1000  # SLURM's default MaxArraySize
_PROCESS_BYTES = 3 * 2**30  # PyTorch with its CUDA libraries


def _minutes(limit: str) -> int:
    match = re.fullmatch(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?", limit)
    parts = [int(part) for part in match.groups()[1:] if part] if match else []
    units = (60, 1, 1 / 60) if match and (match[1] or len(parts) == 3) else (1, 1 / 60)
    minutes = sum(part * unit for part, unit in zip(parts, units, strict=False))
    minutes += 1440 * int(match[1]) if match and match[1] else 0
    if not minutes:
        raise ValueError("should be minutes, HOURS:MINUTES:SECONDS or DAYS-HOURS")
    return math.ceil(minutes)


def _bytes(size: str) -> int:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([MGT])B?", size.upper())) or not float(match[1]):
        raise ValueError("should be a size with its unit, such as 16G or 500M")
    return int(float(match[1]) * 1024 ** (2 + "MGT".index(match[2])))


def _one_line(text: str) -> str:
    if not text.isprintable():
        raise ValueError("should be one line of text")
    return text


_Line = Annotated[str, AfterValidator(_one_line)]
_Limit = Annotated[str, AfterValidator(lambda limit: _minutes(limit) and limit)]
_Size = Annotated[str, AfterValidator(lambda size: _bytes(size) and size)]
_Lines = Annotated[tuple[str, ...], BeforeValidator(lambda lines: [lines] if isinstance(lines, str) else lines)]


@dataclass(kw_only=True)
class Slurm(Launcher):
    """`pack` runs share each job. `cpus` and `memory` are a job's, and by default follow from its runs."""

    remote: ClassVar[bool] = True

    partition: _Line | None = None
    account: _Line | None = None
    qos: _Line | None = None
    constraint: _Line | None = None
    time: _Limit = "4:00:00"
    gpus: Natural = 1
    cpus: Count | None = None
    memory: _Size | None = None
    pack: Count = 1
    parallelism: Count = 256
    max_requeues: Natural = 100
    setup: _Lines = ()
    sbatch: dict[_Line, StrictBool | _Line] | None = None

    def memory_per_run(self) -> float | None:
        return _bytes(self.memory) / self.pack if self.memory else None

    def describe(self, root: Path, jobs: Sequence[Job]) -> str:
        count, folder = len(self._packs(jobs)), _folder(root)
        command = shlex.join([sys.executable, "-u", "-m", "submitit.core._submit", str(folder)])
        array = min(count, _LARGEST_ARRAY) if count > 1 else None
        script = _make_sbatch_string(command, folder, map_count=array, **self._parameters(jobs))
        return f"They would be submitted as {_count(count, 'job')}, with this script:\n\n{script}"

    def launch(self, root: Path, jobs: Sequence[Job]) -> None:
        if not shutil.which("sbatch"):
            raise ConfigError("There is no sbatch here. Run this on a cluster's login node, or use launcher=local.")
        with StopSignals() as stop:  # A job must not be left unrecorded, or without the file that it reads.
            ids = self._submit(root, jobs)
        arrays = " ".join(dict.fromkeys(job.partition("_")[0] for job in ids))
        log.info(f"Submitted {_count(len(ids), 'job')} to SLURM. To cancel: scancel {arrays}")
        stop.raise_if_received()

    def _submit(self, root: Path, jobs: Sequence[Job]) -> list[str]:
        executor = submitit.SlurmExecutor(_folder(root), max_num_timeout=self.max_requeues)
        executor.update_parameters(**self._parameters(jobs))
        packs, ids = self._packs(jobs), []
        for start in range(0, len(packs), _LARGEST_ARRAY):
            array = packs[start : start + _LARGEST_ARRAY]
            paths = [[str(job.directory.path) for job in pack] for pack in array]
            try:
                with _outside_any_allocation(), files.writing(_folder(root)):
                    submitted = executor.map_array(PackedRuns(0.7 * self._warning_seconds), paths)
            except FailedJobError as error:
                again = shlex.join(["longrein", "resume", str(root)])
                advice = f"The runs are ready. Submit them with other settings: {again} launcher.KEY=VALUE"
                raise LongreinError(f"SLURM refused the jobs: {str(error).strip()}\n{advice}") from error
            for pack, slurm_job in zip(array, submitted, strict=True):
                ids.append(slurm_job.job_id)
                for job in pack:
                    files.write_text(job.directory.job_file, f"slurm {slurm_job.job_id}")
        return ids

    @property
    def _warning_seconds(self) -> int:
        return min(120, 15 * _minutes(self.time))

    def _packs(self, jobs: Sequence[Job]) -> list[Sequence[Job]]:
        return [jobs[start : start + self.pack] for start in range(0, len(jobs), self.pack)]

    def _parameters(self, jobs: Sequence[Job]) -> dict[str, Any]:
        packs, minutes = self._packs(jobs), _minutes(self.time)
        needed = max(sum(_PROCESS_BYTES + buffer_bytes(job.config) for job in pack) for pack in packs)
        flags = {name.lstrip("-").replace("-", "_"): value for name, value in (self.sbatch or {}).items()}
        parameters = {
            "job_name": "longrein",
            "partition": self.partition,
            "account": self.account,
            "qos": self.qos,
            "constraint": self.constraint,
            "time": minutes,
            "gpus_per_node": self.gpus or None,
            "cpus_per_task": self.cpus or max(sum(job.cpus for job in pack) for pack in packs),
            "mem": f"{math.ceil((_bytes(self.memory) if self.memory else needed) / 2**20)}M",
            "array_parallelism": self.parallelism,
            "signal_delay_s": self._warning_seconds,
            "setup": list(self.setup) or None,
            "stderr_to_stdout": True,
            "additional_parameters": {name: value for name, value in ({"requeue": True} | flags).items() if value},
        }
        has_gpu = self.gpus or set(_RIVALS["gpus_per_node"]) & set(flags)
        if not has_gpu and any(job.config["device"].startswith("cuda") for job in jobs):
            raise ConfigError("device=cuda, but the jobs ask for no GPU. Set launcher.gpus=1, or device=auto.")
        for ours, rivals in _RIVALS.items():
            if set(rivals) & set(flags):
                parameters[ours] = None
        return parameters


# SLURM refuses two ways of asking for one resource, so ours gives way to the user's.
_RIVALS = {
    "gpus_per_node": ("gres", "gpus", "gpus_per_task"),
    "mem": ("mem_per_cpu", "mem_per_gpu"),
    "cpus_per_task": ("cpus_per_gpu",),
}


@contextmanager
def _outside_any_allocation() -> Iterator[None]:
    """A job would inherit the variables of an allocation that it is submitted from, and fail."""
    prefixes = ("SLURM_", "SLURMD_", "SRUN_")
    names = [name for name in os.environ if name.startswith(prefixes) and not name.startswith("SLURM_CONF")]
    removed = {name: os.environ.pop(name) for name in names}
    try:
        yield
    finally:
        os.environ.update(removed)


def _folder(root: Path) -> Path:
    if set("%\\\n\"'") & set(str(root)):
        raise ConfigError(f"SLURM cannot log to a path with a quote, a backslash or a %: {root}. Choose another.")
    return root / "slurm"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
