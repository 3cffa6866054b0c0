"""Process helpers: this process's rank, exiting when its parent dies, and keeping forked children terminable."""

import functools
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from longrein.errors import STOP_SIGNALS, ConfigError

VARIABLE = "LONGREIN_SUPERVISOR"  # the environment variable that gives a run its launcher's process id
_GRACE_SECONDS = 10
_supervised = threading.Event()


def when_gone(parent: int, end: Callable[[], None]) -> None:
    """Call `end` once the parent process has gone. A new thread does it, since this one may be stuck in a simulator."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.25)
        end()

    threading.Thread(target=watch, daemon=True).start()


def stop_with_the_supervisor() -> None:
    """Make a launched run save itself and stop if its launcher dies. A run that takes too long is killed."""

    def end() -> None:
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(_GRACE_SECONDS)
        os.kill(os.getpid(), signal.SIGKILL)

    if parent := os.environ.pop(VARIABLE, None):
        _supervised.set()
        when_gone(int(parent), end)


def is_supervised() -> bool:
    """Whether a launcher started this process."""
    return _supervised.is_set()


def is_a_rank() -> bool:
    """Whether this is one of several processes that were started for one run, as `torchrun` starts them."""
    return os.environ.get("WORLD_SIZE", "1") != "1" and "RANK" in os.environ


def rank() -> int:
    return int(os.environ["RANK"]) if is_a_rank() else 0


def local_rank() -> int:
    """This process's number among those on its machine."""
    return int(os.environ.get("LOCAL_RANK", rank())) if is_a_rank() else 0


def local_ranks(count: int) -> int:
    """How many of a run's `count` processes are on this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", count)) if is_a_rank() else count


def require_as_many_ranks(count: int) -> None:
    if is_a_rank() and (started := int(os.environ["WORLD_SIZE"])) != count:
        raise ConfigError(
            f"This is one of {started} ranks, as torchrun starts them, but the run has processes={count}. A new run "
            f"needs processes={started}. For several seeds at once, leave torchrun out: -m seed=0,1 launcher=local"
        )


def refuse_ranks(what: str) -> None:
    if is_a_rank():
        raise ConfigError(
            f"torchrun starts the processes of one run, and not {what}. Leave it out, and use a launcher."
        )


@functools.cache
def reset_signals_in_forks() -> None:
    """Reset Longrein's signal handlers in forked children, or a simulator that an env forks could not be terminated.

    Stop signals are blocked during the fork, since one that arrived before the reset would be lost.
    """
    masks: dict[int, set[int]] = {}

    def before() -> None:
        masks[threading.get_ident()] = {*signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)}

    def in_parent() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, masks.pop(threading.get_ident()))

    def in_child() -> None:
        for number in STOP_SIGNALS:
            if getattr(signal.getsignal(number), "__module__", "").startswith("longrein."):
                signal.signal(number, signal.SIG_DFL)
        in_parent()

    os.register_at_fork(before=before, after_in_parent=in_parent, after_in_child=in_child)


_exit_status = 0


def exit_with(status: int) -> NoReturn:
    global _exit_status
    _exit_status = status
    sys.exit(status)


def exit_status() -> int:
    """Return the status given to `exit_with`, or 1 after an uncaught exception. It is for `atexit` handlers."""
    return _exit_status or int(hasattr(sys, "last_value"))
