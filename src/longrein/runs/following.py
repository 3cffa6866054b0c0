"""The work of a run's processes other than rank 0."""

import os
import signal
import sys
import time
import traceback
from contextlib import chdir
from typing import Any

from hydra.core.utils import env_override

from longrein import processes
from longrein.envs import instances
from longrein.errors import STOP_SIGNALS, Interrupted, LongreinError
from longrein.runs import console, training
from longrein.runs.ranks import Ranks
from longrein.runs.stop_signals import StopSignals
from longrein.store import secrets
from longrein.store.directory import RunDirectory

_LINGERING_SECONDS = 5


@instances.for_one_run()
def follow() -> dict[str, Any]:
    """Join rank 0, train until the run stops, and return its summary."""
    ranks = Ranks()
    with StopSignals() as stop, console.silenced():
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        with ranks.following() as task:
            if task is None:
                return {}
            directory = RunDirectory.open(task["directory"])
            with chdir(task["cwd"]), env_override(secrets.reveal(task["variables"])):
                return training.work(directory, task["config"], stop, ranks)


def main(parent: int | None = None) -> int:
    """Run `follow` as a process's main function, and return the exit code.

    `parent` is rank 0's process id if rank 0 started this process, which is then killed if rank 0 ends.
    """
    if parent:
        processes.when_gone(parent, lambda: os.kill(os.getpid(), signal.SIGKILL))
    try:
        follow()
    except Interrupted:
        return 0  # Rank 0 reports the interruption. If this rank failed, a scheduler would kill rank 0.
    except Exception as error:
        if not (parent and isinstance(error, LongreinError)):  # Otherwise rank 0 shows it, on the same terminal.
            shown = str(error) if isinstance(error, LongreinError) else traceback.format_exc()
            print(f"Rank {processes.rank()}: {secrets.scrub(shown)}", file=sys.stderr, flush=True)
        if not parent:
            time.sleep(_LINGERING_SECONDS)  # Rank 0 records the failure before a scheduler ends all ranks.
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1])))
