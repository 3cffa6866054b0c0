"""The callable that submitit runs inside a SLURM job. Queued jobs hold it pickled, so it must keep its import path."""

import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from submitit import JobEnvironment
from submitit.helpers import Checkpointable

from longrein import processes
from longrein.launch.supervisor import gpu_slots, supervise
from longrein.runs import following, ranks
from longrein.status import survey
from longrein.store.directory import RunDirectory


class PackedRuns(Checkpointable):
    """Supervises the runs of one job. All state is in their directories, so a requeued job just repeats the call."""

    def __init__(self, patience: float) -> None:
        self.patience = patience

    def __call__(self, paths: Sequence[str]) -> None:
        runs = [run for run in map(RunDirectory, paths) if not run.is_paused()]
        if os.environ.get("SLURM_RESTART_COUNT"):  # A study may have given some to another job meanwhile.
            runs = [run for run in runs if survey.job_of(run).name in ("", JobEnvironment().job_id)]
        job = JobEnvironment()
        if job.num_tasks > 1:
            runs = [run for run in runs if not (run.is_finished() or run.cancel_file.exists())]
            os.environ |= _as_a_rank(job, paths[0])
            if job.global_rank:
                if runs and following.main():
                    sys.exit(1)
                return
        print("Working on", *paths, sep="\n  ", flush=True)
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
        named = any(":" in run.config()["device"] for run in runs)
        each = processes.local_ranks(max((run.config()["processes"] for run in runs), default=1))
        received = supervise(runs, gpu_slots(len(runs), 0 if named else len(visible), each), self.patience)
        left = {run.summary().get("status") for run in runs} - {"finished", "paused"}
        if received and left - {"failed"}:
            if received == signal.SIGUSR2:  # The time limit is near: submitit's handler requeues the job.
                signal.raise_signal(received)
            sys.exit(128 + received)  # SLURM itself requeues a job that it preempts.
        if left:
            sys.exit("Not every run of this job finished. `longrein status` says why.")


def _as_a_rank(job: JobEnvironment, run: str) -> dict[str, str]:
    """The environment variables that make this task one of the run's processes."""
    address = Path(run, f".rendezvous.{job.job_id}.{os.environ.get('SLURM_RESTART_COUNT', 0)}")
    numbers = {"RANK": job.global_rank, "LOCAL_RANK": job.local_rank, "WORLD_SIZE": job.num_tasks}
    numbers["LOCAL_WORLD_SIZE"] = job.num_tasks // job.num_nodes
    return {name: str(number) for name, number in numbers.items()} | {ranks.ADDRESS_FILE: str(address)}
