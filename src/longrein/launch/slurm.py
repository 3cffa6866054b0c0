"""The launcher that submits runs as SLURM job arrays, through submitit."""

import logging
import math
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

import submitit
from pydantic import AfterValidator, BeforeValidator, Field, StrictBool
from submitit.core.utils import FailedJobError
from submitit.slurm.slurm import _make_sbatch_string

from longrein.assembly.footprint import buffer_bytes
from longrein.core.ranges import Count, Location, Natural
from longrein.errors import ConfigError, LongreinError
from longrein.launch import sbatch
from longrein.launch.base import Job, Launcher
from longrein.launch.slurm_job import PackedRuns
from longrein.runs.stop_signals import StopSignals
from longrein.store import files

log = logging.getLogger(__name__)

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
        raise ValueError("should be a size such as 16G or 500M (launcher.sbatch.mem=false asks for none)")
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
    """Submits SLURM jobs of `pack` runs each.

    Args:
        partition: SLURM's partition. With null it is the cluster's default.
        account: The account to charge.
        qos: The quality of service.
        constraint: The features that a node must have.
        time: A job's time limit, in any of SLURM's forms. Quote it in YAML.
        nodes: The number of nodes for each job. A run's `processes` are shared evenly among them, each as a task.
        gpus: The number of GPUs on each of those nodes, which may be 0.
        cpus: The number of cores for each job or, on several nodes, each task. With null, as many as its runs use.
        memory: A job's memory on each node, such as `16G`. With null it is 3G for each process, plus its buffer.
            Set it for a large dataset.
        pack: The number of runs that share a job and its GPU, each in its own process.
        parallelism: The number of jobs at once. A sweep above the cluster's `MaxArraySize` is split into arrays, which
            share this.
        max_requeues: How often a job may be requeued at its time limit.
        setup: Shell lines that run before the job starts, such as `[module load gcc]`.
        sbatch: Any other flags of `sbatch`, as in `launcher.sbatch.gres=gpu:a100:1`. A value of false leaves a flag
            out.
        srun: Further arguments of `srun`.
        warning_seconds: How long before the time limit the runs are told to save themselves. With null it is 120, or a
            quarter of the limit if that is less.
        logs: The folder of the jobs' own logs. With null it is `slurm/` in the sweep's directory.
        wait: Wait for the jobs. With false, the command returns once they are submitted.
    """

    remote: ClassVar[bool] = True

    partition: _Line | None = None
    account: _Line | None = None
    qos: _Line | None = None
    constraint: _Line | None = None
    time: _Limit = "4:00:00"
    nodes: Count = 1
    gpus: Natural = 1
    cpus: Count | None = None
    memory: _Size | None = None
    pack: Count = 1
    parallelism: Count = 256
    max_requeues: Natural = 100
    setup: _Lines = ()
    sbatch: dict[_Line, StrictBool | _Line | None] | None = None
    srun: _Lines = ()
    warning_seconds: Annotated[Count, Field(le=65535)] | None = None
    logs: Location | None = None

    def __post_init__(self) -> None:
        for flag, key in _ASKED_FOR_BY.items():
            if flag in self._left_out and getattr(self, key) is not None:
                raise ConfigError(
                    f"launcher.{key} has no effect, since launcher.sbatch.{flag} leaves its flag out. "
                    f"Set launcher.{key}=null."
                )

    def memory_per_run(self) -> float | None:
        return _bytes(self.memory) * self.nodes / self.pack if self.memory else None

    def describe(self, root: Path, jobs: Sequence[Job]) -> str:
        arrays = self._arrays(jobs)
        script = self._script(root, self._parameters(jobs, len(arrays)), len(arrays[0]))
        how = _count(len(self._packs(jobs)), "job")
        if len(arrays) > 1:
            how += f" in {len(arrays)} arrays"
        return f"They would be submitted as {how}, with this script:\n\n{script}"

    def launch(self, root: Path, jobs: Sequence[Job]) -> None:
        if not shutil.which("sbatch"):
            raise ConfigError("There is no sbatch here. Run this on a cluster's login node, or use launcher=local.")
        with StopSignals() as stop:  # A job must not be left unrecorded, or without the file that it reads.
            self._submit(root, jobs)
        log.info(f"Submitted {_count(len(self._packs(jobs)), 'job')} to SLURM.")
        stop.raise_if_received()

    def room(self, jobs: Sequence[Job], most: int) -> int:
        return min(max(self.parallelism // len(self._packs(jobs)), 1), most)

    def _submit(self, root: Path, jobs: Sequence[Job]) -> None:
        arrays, cluster, folder = self._arrays(jobs), sbatch.cluster(self._flags), self._folder(root)
        parameters, ids = self._parameters(jobs, len(arrays)), list[str]()
        flags = {name for name, value in parameters.items() if value is not None}
        flags = (flags | set(parameters["additional_parameters"])) - self._left_out
        for number, array in enumerate(arrays):
            executor = submitit.SlurmExecutor(folder, max_num_timeout=self.max_requeues)
            executor.update_parameters(**parameters)
            if number >= self.parallelism and "dependency" not in flags:  # Every array runs at least one job at once.
                executor.update_parameters(dependency=f"afterany:{ids[number - self.parallelism]}")
            paths = [[str(job.directory.path) for job in pack] for pack in array]
            with sbatch.environment(flags), sbatch.leaving_out(self._left_out), files.writing(folder):
                try:
                    submitted = executor.map_array(PackedRuns(0.7 * self._warning_seconds), paths)
                except FailedJobError as error:
                    raise LongreinError(self._refusal(root, parameters, arrays[number:], str(error))) from error
            ids.append(submitted[0].job_id.partition("_")[0])
            for pack, slurm_job in zip(array, submitted, strict=True):
                for job in pack:
                    files.write_text(job.directory.job_file, f"slurm {slurm_job.job_id} {cluster or ''}".strip())

    def _refusal(
        self, root: Path, parameters: dict[str, Any], left: Sequence[Sequence[Sequence[Job]]], why: str
    ) -> str:
        again = shlex.join(["longrein", "resume", str(root)])
        advice = f"Submit them with other settings: {again} launcher.KEY=VALUE\n"
        advice += "To leave out a flag that the cluster rejects, such as --mem, add launcher.sbatch.mem=false"
        if "MaxSubmit" in why or "job submit limit" in why:
            room = sbatch.most_accepted(lambda size: self._script(root, parameters, size), len(left[0]))
            runs = sum(len(pack) for array in left for pack in array)
            advice = f"Once some of your jobs have ended: {again}"
            if room:
                advice = f"SLURM has room for {_count(room, 'job')}: {again} launcher.pack={math.ceil(runs / room)}"
        return f"SLURM refused the jobs: {why.strip()}\nThe runs are ready. {advice}"

    def _script(self, root: Path, parameters: dict[str, Any], size: int) -> str:
        folder = self._folder(root)
        command = shlex.join([sys.executable, "-u", "-m", "submitit.core._submit", str(folder)])
        with sbatch.leaving_out(self._left_out):
            return _make_sbatch_string(command, folder, map_count=size if size > 1 else None, **parameters)

    def _folder(self, root: Path) -> Path:
        folder = Path(self.logs) if self.logs else root / "slurm"
        if set("%\\\n\"'") & set(str(folder).replace("%j", "") if self.logs else str(folder)):
            raise ConfigError(f"SLURM cannot log to a path with a quote, a backslash or a %: {folder}. Choose another.")
        return folder

    @property
    def _warning_seconds(self) -> int:
        return self.warning_seconds or min(120, 15 * _minutes(self.time))

    @property
    def _flags(self) -> dict[str, Any]:
        return {name.lstrip("-").replace("-", "_"): value for name, value in (self.sbatch or {}).items()}

    @property
    def _left_out(self) -> set[str]:
        return {name for name, value in self._flags.items() if not value}

    def _arrays(self, jobs: Sequence[Job]) -> list[list[Sequence[Job]]]:
        packs = self._packs(jobs)
        size = 1 if "array" in self._left_out else sbatch.largest_array(sbatch.cluster(self._flags))
        return [packs[start : start + size] for start in range(0, len(packs), size)]

    def _packs(self, jobs: Sequence[Job]) -> list[Sequence[Job]]:
        return [jobs[start : start + self.pack] for start in range(0, len(jobs), self.pack)]

    def _parameters(self, jobs: Sequence[Job], arrays: int) -> dict[str, Any]:
        packs, minutes = self._packs(jobs), _minutes(self.time)
        needs = [
            [job.config["processes"] * _PROCESS_BYTES + buffer_bytes(job.config) for job in pack] for pack in packs
        ]
        needed, tasks = max(map(sum, needs)) / self.nodes, self._tasks(jobs)
        flags = {"requeue": True} | self._flags
        if "cluster" not in flags:
            flags["clusters"] = sbatch.cluster(flags)
        if "gpus_per_task" in flags and "ntasks_per_node" not in flags and tasks == 1:
            flags = {"ntasks": 1} | flags  # SLURM wants a count to multiply it by.
        parameters: dict[str, Any] = {
            "job_name": "longrein",
            "partition": self.partition,
            "account": self.account,
            "qos": self.qos,
            "constraint": self.constraint,
            "time": minutes,
            "gpus_per_node": self.gpus or None,
            "cpus_per_task": self.cpus or max(sum(job.cpus for job in pack) for pack in packs) // tasks,
            "mem": f"{math.ceil((_bytes(self.memory) if self.memory else needed) / 2**20)}M",
            "array_parallelism": max(self.parallelism // arrays, 1),
            "wckey": None,
            "signal_delay_s": self._warning_seconds,
            "setup": list(self.setup) or None,
            "stderr_to_stdout": True,
            "additional_parameters": {name: value for name, value in flags.items() if value},
        }
        given = set(flags) - self._left_out - (set() if "gpu" in str(flags.get("gres")) else {"gres"})
        has_gpu = self.gpus or set(_RIVALS["gpus_per_node"]) & given
        if not has_gpu and any(job.config["device"].startswith("cuda") for job in jobs):
            raise ConfigError("device=cuda, but the jobs ask for no GPU. Set launcher.gpus=1, or device=auto.")
        for ours, rivals in _RIVALS.items():
            if set(rivals) & given:
                parameters[ours] = None
        cpus = flags.get("cpus_per_task", parameters["cpus_per_task"])  # Since 22.05, srun does not inherit it.
        srun = [f"--cpus-per-task={cpus}"] if cpus else []
        if tasks > 1:
            parameters |= {"nodes": self.nodes, "ntasks_per_node": tasks // self.nodes}
            srun.append("--kill-on-bad-exit=1")
        return parameters | {"srun_args": [*srun, *self.srun]}

    def _tasks(self, jobs: Sequence[Job]) -> int:
        """Return the number of a job's tasks. On one node there is one, and each run starts its other processes."""
        counts = {job.config["processes"] for job in jobs}
        if self.nodes > 1 and (self.pack > 1 or len(counts) > 1 or max(counts) % self.nodes):
            raise ConfigError(
                f"launcher.nodes={self.nodes} needs launcher.pack=1, and runs that all have the same multiple of "
                f"that in processes, such as processes={self.nodes * max(self.gpus, 1)}."
            )
        on_gpus = [job.config["processes"] // self.nodes for job in jobs if job.config["device"] != "cpu"]
        is_ours = not set(_RIVALS["gpus_per_node"]) & self._flags.keys()
        if is_ours and 0 < self.gpus < (most := max(on_gpus, default=0)):
            raise ConfigError(f"Each process needs a GPU, and a node has {most} processes. Set launcher.gpus={most}.")
        return max(counts) if self.nodes > 1 else 1


# The launcher key that sets each flag. Setting the key while `sbatch` leaves the flag out is an error.
_ASKED_FOR_BY = {"mem": "memory", "cpus_per_task": "cpus", "signal": "warning_seconds"}
_ASKED_FOR_BY |= {name: name for name in ("partition", "account", "qos", "constraint")}

# SLURM refuses two flags that ask for the same resource, so ours is dropped if the user gives one of these.
_RIVALS = {
    "gpus_per_node": ("gres", "gpus", "gpus_per_task"),
    "mem": ("mem_per_cpu", "mem_per_gpu"),
    "cpus_per_task": ("cpus_per_gpu",),
}


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
