"""What SLURM says of its jobs. Only `squeue` is asked: many clusters keep no accounts for `sacct`."""

import shutil
import subprocess
from collections.abc import Iterable
from typing import NamedTuple

_ENDED = ("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED")
_ORDINARY_REASONS = ("None", "Priority", "Resources", "BeginTime", "JobArrayTaskLimit", "Cleaning")


class Entry(NamedTuple):
    state: str
    reason: str

    @property
    def active(self) -> bool:
        return self.state not in ("TIMEOUT", *_ENDED)

    @property
    def obstacle(self) -> str | None:
        """Why a job waits, unless that is just for its turn."""
        return self.reason if self.state == "PENDING" and self.reason not in _ORDINARY_REASONS else None


def entries(users: Iterable[int]) -> dict[str, Entry] | None:
    """These users' jobs, and those that ended minutes ago, by id. None if SLURM is here and does not answer."""
    if not shutil.which("squeue"):
        return {}
    command = ["squeue", f"--user={','.join(map(str, users))}", "--all", "--array", "--states=all", "--noheader"]
    try:
        done = subprocess.run([*command, "--format=%i|%T|%r"], capture_output=True, text=True, check=True, timeout=60)
    except (OSError, subprocess.SubprocessError):
        return None
    lines = (line.strip().split("|", 2) for line in done.stdout.splitlines())
    return {line[0]: Entry(*line[1:]) for line in lines if len(line) == 3}
