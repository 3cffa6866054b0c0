"""Ending with the process that started this one, also if that is killed."""

import os
import signal
import threading
import time
from collections.abc import Callable

VARIABLE = "LONGREIN_SUPERVISOR"  # holds the id of the launcher's process, in the environment of its runs
_PATIENCE_SECONDS = 10


def when_gone(parent: int, end: Callable[[], None]) -> None:
    """Call `end` from another thread, since this one may be stuck in a simulator."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.25)
        end()

    threading.Thread(target=watch, daemon=True).start()


def stop_with_the_supervisor() -> None:
    """If a launcher started this run and is killed, the run saves itself, or is killed in turn."""

    def end() -> None:
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(_PATIENCE_SECONDS)
        os.kill(os.getpid(), signal.SIGKILL)

    if parent := os.environ.pop(VARIABLE, None):
        when_gone(int(parent), end)
