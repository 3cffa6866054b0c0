"""Leaving no process behind: ending with the one that started this one, and letting forks be ended."""

import functools
import os
import signal
import threading
import time
from collections.abc import Callable

from longrein.errors import STOP_SIGNALS, ConfigError

VARIABLE = "LONGREIN_SUPERVISOR"  # holds the id of the launcher's process, in the environment of its runs
_PATIENCE_SECONDS = 10
_supervised = threading.Event()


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
        _supervised.set()
        when_gone(int(parent), end)


def is_supervised() -> bool:
    """Whether a launcher started this process."""
    return _supervised.is_set()


def refuse_several_ranks() -> None:
    """`torchrun` and its like start the same command several times, which would give identical runs."""
    if os.environ.get("WORLD_SIZE", "1") != "1" and "RANK" in os.environ:
        raise ConfigError(
            f"This is one of {os.environ['WORLD_SIZE']} ranks, as torchrun starts them, but a run is one process. "
            "Start it without torchrun. For several seeds at once, write: -m seed=0,1 launcher=local"
        )


@functools.cache
def keep_forks_mortal() -> None:
    """A simulator that an env forks must not inherit our handlers, or it could not be terminated. The signals wait
    during the fork, since one that came before the child had put its handlers back would be lost."""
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
