"""Ctrl-C, SIGTERM and SIGUSR2 as a flag, to be acted on when it is safe."""

import signal
import threading
from types import FrameType
from typing import Any

from longrein.errors import STOP_SIGNALS, Interrupted


class StopSignals:
    """Within the block a signal is only noted. A second Ctrl-C does not wait."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._before: dict[int, Any] = {}

    def __enter__(self) -> "StopSignals":
        if threading.current_thread() is threading.main_thread():
            self._before = {number: signal.signal(number, self._note) for number in STOP_SIGNALS}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def raise_if_received(self) -> None:
        if self.received is not None:
            raise Interrupted(self.received)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number == self.received == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = self.received or number
