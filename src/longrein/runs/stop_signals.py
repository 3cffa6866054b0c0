"""Ctrl-C, SIGTERM and SIGUSR2 as a flag, to be acted on when it is safe."""

import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, TypeVar

from longrein import processes
from longrein.errors import STOP_SIGNALS, Interrupted

T = TypeVar("T")


class StopSignals:
    """Records stop signals within a `with` block. A Ctrl-C that follows an earlier signal interrupts at once."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._before: dict[int, Any] = {}
        self._at_once = False

    def __enter__(self) -> "StopSignals":
        if threading.current_thread() is threading.main_thread():
            processes.reset_signals_in_forks()
            self._before = {number: signal.signal(number, self._note) for number in STOP_SIGNALS}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """Raise as soon as a signal arrives within the block, for work that can be abandoned at any point."""
        self._at_once = True
        try:
            self.raise_if_received()
            yield
        finally:
            self._at_once = False

    def raise_if_received(self) -> None:
        if self.received is not None:
            raise Interrupted(self.received)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and self.received:
            raise KeyboardInterrupt
        self.received = self.received or number
        if self._at_once:
            self.raise_if_received()


@contextmanager
def stoppable() -> Iterator[StopSignals]:
    """Let a stop signal interrupt a command that writes a file, such as an export.

    Any failure after the signal is reported as the interruption, since an env or a library may wrap our exception.
    """
    with StopSignals() as stop:
        try:
            yield stop
        except (Exception, KeyboardInterrupt):
            if stop.received is None:
                raise
            raise Interrupted(stop.received, "Nothing was written.") from None


def until_stopped(items: Iterable[T], stop: StopSignals) -> Iterator[T]:
    """Yield the items. A signal interrupts producing an item, but is deferred while the caller is writing one."""
    remaining = iter(items)
    while True:
        with stop.at_once():
            item = next(remaining, None)
        stop.raise_if_received()
        if item is None:
            return
        yield item
