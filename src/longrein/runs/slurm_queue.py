"""What SLURM says of its jobs. Only `squeue` is asked: many clusters keep no accounts for `sacct`."""

import subprocess

_ENDED = ("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED")


def states() -> dict[str, str] | None:
    """This user's jobs, and those that ended minutes ago, by id. None if SLURM does not answer."""
    command = ["squeue", "--me", "--all", "--array", "--states=all", "--noheader", "--format=%i %T"]
    try:
        lines = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return None
    return {job: state for job, _, state in (line.strip().partition(" ") for line in lines)}


def is_active(state: str | None) -> bool:
    return state not in (None, "TIMEOUT", *_ENDED)
