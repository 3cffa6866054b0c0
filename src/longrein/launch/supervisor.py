"""Running each run in a child process, so that none can harm another. The local and SLURM launchers both use it."""

import math
import os
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from longrein import processes
from longrein.errors import LongreinError
from longrein.runs.stop_signals import StopSignals
from longrein.status import survey
from longrein.store import files
from longrein.store.directory import RunDirectory

LAUNCHED = "LONGREIN_LAUNCHED"  # tells `longrein resume` to work on just the run that it is given


def supervise(
    runs: Sequence[RunDirectory],
    slots: Sequence[Mapping[str, str]],
    grace_seconds: float = math.inf,
    each_turn: Callable[[], Sequence[RunDirectory] | None] = lambda: None,
) -> int | None:
    """Train the unfinished runs in child processes, one at a time in each slot.

    A slot is a mapping of extra environment variables. `each_turn` returns further runs, or None if no more will come.

    On a stop signal, the runs are told to save themselves and stop, and the signal's number is returned. A run that
    takes more than `grace_seconds` to do so is killed, and will resume from its last checkpoint.
    """
    waiting = deque(run for run in runs if not run.is_finished())
    busy: dict[int, tuple[RunDirectory, subprocess.Popen]] = {}
    with StopSignals() as stop:
        try:
            while not stop.received and ((more := each_turn()) is not None or busy or waiting):
                waiting.extend(more or ())
                for slot, environment in enumerate(slots):
                    if slot in busy and busy[slot][1].poll() is not None:
                        _record_crash(*busy.pop(slot))
                    if slot not in busy and waiting and not (run := waiting.popleft()).cancel_file.exists():
                        busy[slot] = run, _start(run, environment)
                time.sleep(0.1)
        finally:
            for _, process in busy.values():
                process.terminate()
            deadline = time.monotonic() + grace_seconds
            for _, process in busy.values():
                while process.poll() is None and time.monotonic() < deadline:
                    time.sleep(0.05)
                process.kill()
                process.wait()
        return stop.received


def gpu_slots(count: int, gpus: int, each: int = 1) -> list[dict[str, str]]:
    """Return `count` slots for `supervise`, which are assigned `each` of the visible GPUs in turn."""
    visible = (os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(gpus)))).split(",")
    if gpus <= each:
        return [{} for _ in range(count)]
    given = [[visible[(slot * each + rank) % gpus] for rank in range(each)] for slot in range(count)]
    return [{"CUDA_VISIBLE_DEVICES": ",".join(names)} for names in given]


def _start(run: RunDirectory, environment: Mapping[str, str]) -> subprocess.Popen:
    command = [sys.executable, "-P", "-m", "longrein", "resume", str(run.path), "launcher=null"]
    environment = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", **os.environ, **environment}
    environment |= {processes.VARIABLE: str(os.getpid()), LAUNCHED: "1"}
    output_file = _output_file(run)
    with files.writing(output_file), output_file.open("wb") as output:
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment)


def _output_file(run: RunDirectory) -> Path:
    """Return the file for the run's output. An unused name is chosen and recorded, so no user's file is overwritten."""
    if not (name := run.record().get("output_log")):
        name = files.unused_name(run.path / "output.log").name
        run.update_record(output_log=name)
    return run.path / name


def _record_crash(run: RunDirectory, process: subprocess.Popen) -> None:
    """Mark the run as failed if its process was killed, or exited before it could record why."""
    code = process.returncode
    with suppress(LongreinError, OSError):
        status = run.summary().get("status")
        if code > 128 and survey.job_of(run).kind == "local":  # It no longer waits for this launcher.
            run.job_file.unlink()
        is_recorded = (status == "interrupted" and code > 128) or (survey.has_failed(run) and code == 1)
        if code == 0 or run.is_live() or is_recorded:
            return
        if code < 0:
            hint = " It may have run out of memory." if code == -signal.SIGKILL else ""
            name = {each.value: each.name for each in signal.Signals}.get(-code, f"signal {-code}")
            run.mark("failed", f"Its process was killed by {name}.{hint}")
        else:
            output_file = _output_file(run)
            last_line = output_file.read_text(errors="replace").strip().rpartition("\n")[2].strip(" -")
            run.mark("failed", f"{last_line} (exit code {code}; see {output_file.name})".strip())
