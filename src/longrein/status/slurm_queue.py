"""Listing and cancelling SLURM jobs. States come from `squeue`, since many clusters keep no accounting for `sacct`."""

import os
import shutil
import subprocess
from collections.abc import Iterable
from typing import NamedTuple

from longrein.errors import LongreinError

_ENDED = ("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED")
_FILTERS = ("SQUEUE_", "SCANCEL_", "SLURM_CLUSTERS")
_ORDINARY_REASONS = ("None", "Priority", "Resources", "BeginTime", "JobArrayTaskLimit", "Cleaning")


class Entry(NamedTuple):
    state: str
    reason: str

    @property
    def active(self) -> bool:
        return self.state not in ("TIMEOUT", *_ENDED)

    @property
    def obstacle(self) -> str | None:
        """Why the job is pending, or None if it is not pending or only waits for its turn."""
        return self.reason if self.state == "PENDING" and self.reason not in _ORDINARY_REASONS else None


def entries(users: Iterable[int], cluster: str = "") -> dict[str, Entry] | None:
    """Return these users' current and recently ended jobs by id, or None if `squeue` is installed but fails."""
    if not shutil.which("squeue"):
        return {}
    command = ["squeue", f"--user={','.join(map(str, users))}", "--all", "--array", "--states=all", "--noheader"]
    try:
        output = _ask([*command, "--format=%i|%T|%r"], cluster)
    except (OSError, subprocess.SubprocessError):
        return None
    lines = [line for line in (line.strip().split("|", 2) for line in output.splitlines()) if len(line) == 3]
    return dict(sorted(((line[0], Entry(*line[1:])) for line in lines), key=lambda pair: pair[1].active))


def cancel(jobs: Iterable[str], cluster: str) -> None:
    try:
        _ask(["scancel", "--quiet", *jobs], cluster)
    except (OSError, subprocess.SubprocessError) as error:
        raise LongreinError(f"scancel failed: {getattr(error, 'stderr', None) or error}".strip()) from error


def _ask(command: list[str], cluster: str) -> str:
    """Run a SLURM command, without the environment variables that would filter the jobs or pick another cluster."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_FILTERS)}
    command = [command[0], *([f"--clusters={cluster}"] if cluster else []), *command[1:]]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60, env=environment).stdout
