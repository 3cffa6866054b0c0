"""The callable that submitit runs inside a SLURM job. Queued jobs hold it pickled, so it must keep its import path."""

import os
import signal
import sys
from collections.abc import Sequence

from submitit import JobEnvironment
from submitit.helpers import Checkpointable

from longrein.launch.supervisor import gpu_slots, supervise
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
        print("Working on", *paths, sep="\n  ", flush=True)
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
        named = any(":" in run.config()["device"] for run in runs)
        received = supervise(runs, gpu_slots(len(runs), 0 if named else len(visible)), self.patience)
        left = {run.summary().get("status") for run in runs} - {"finished", "paused"}
        if received and left - {"failed"}:
            if received == signal.SIGUSR2:  # The time limit is near: submitit's handler requeues the job.
                signal.raise_signal(received)
            sys.exit(128 + received)  # SLURM itself requeues a job that it preempts.
        if left:
            sys.exit("Not every run of this job finished. `longrein status` says why.")
