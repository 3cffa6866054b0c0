"""When a run checks for a request to stop, and how its processes agree on whether to save or stop."""

import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from longrein.core.world import World
from longrein.errors import Cancelled, Interrupted
from longrein.runs.stop_signals import StopSignals

Result = TypeVar("Result")
_SECONDS = 0.2  # between two meetings


class Agreement:
    """Synchronises a run's ranks about five times a second, so that they save and stop at the same step.

    Their clocks differ, so each meeting sets the step and the number of updates at which the next is due. A single
    process just reads its clock.
    """

    def __init__(self, world: World, stop: StopSignals, cancel_file: Path) -> None:
        self._world, self._stop, self._cancel_file = world, stop, cancel_file
        self._last_time, self._next_look = time.monotonic(), 0.0
        self._last, self._next = (0, 0), (0, 0)  # steps and updates
        self._gaps = 1.0, 1.0

    def is_due(self, step: int, updates: int) -> bool:
        if self._world.is_connected:
            return step >= self._next[0] or updates >= self._next[1]
        return time.monotonic() >= self._last_time + _SECONDS or self._stop.received is not None

    def meet(self, step: int, updates: int, decision: Any = None) -> Any:
        """Raise in all ranks if any has been asked to stop. Otherwise return the `decision` of rank 0."""
        now, counts = time.monotonic(), (step, updates)
        scale = _SECONDS / max(now - self._last_time, 1e-9)
        rates = zip(counts, self._last, self._gaps, strict=True)
        gaps = tuple(
            max(min((count - last) * scale, 2 * gap), 1) if count > last else gap for count, last, gap in rates
        )
        decision, self._gaps = self._exchange((decision, gaps), may_stop=True)
        self._next = step + int(self._gaps[0]), updates + int(self._gaps[1])
        self._last, self._last_time = counts, now
        return decision

    def on_rank_zero(self, work: Callable[[Callable[[], None]], Result]) -> Result:
        """Have rank 0 do some work while the others wait, and return its result in all ranks.

        `work` is given a function that it must call regularly. The call keeps the other ranks from timing out, and
        raises if the run is to stop.
        """
        if not self._world.rank:
            return self._exchange([work(self._look_up)], may_stop=False)[0]
        while not (answer := self._exchange(None, may_stop=False)):
            pass
        return answer[0]

    def _look_up(self) -> None:
        if self._stop.received or time.monotonic() >= self._next_look:
            self._exchange(None, may_stop=True)

    def _exchange(self, message: Any, may_stop: bool) -> Any:
        """Return rank 0's message. If rank 0 passes `may_stop`, a stop request to any rank raises in all of them."""
        is_cancelled = False
        if may_stop and not self._world.rank and (now := time.monotonic()) >= self._next_look:
            self._next_look, is_cancelled = now + _SECONDS, self._cancel_file.exists()
        reports = self._world.gather((self._stop.received, message, may_stop, is_cancelled))
        _, message, may_stop, is_cancelled = reports[0]
        if may_stop and (received := next(filter(None, (report[0] for report in reports)), None)):
            self._stop.received = received
            raise Interrupted(received)
        if is_cancelled:
            raise Cancelled(signal.SIGTERM)
        return message
