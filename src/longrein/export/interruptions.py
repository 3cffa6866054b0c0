"""Stopping an export at Ctrl-C or SIGTERM, so that it can clean up after itself."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from longrein.errors import Interrupted
from longrein.runs.stop_signals import StopSignals

T = TypeVar("T")


@contextmanager
def stoppable() -> Iterator[StopSignals]:
    """Report any failure after a signal as an interruption, since an env or a library may wrap our exception."""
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
