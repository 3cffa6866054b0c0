"""Writing a run's log entries to `metrics.jsonl`, and then to its loggers."""

from typing import Any

from longrein.core import randomness
from longrein.core.outbox import Histogram, Image
from longrein.runs.logger_guard import GuardedLogger
from longrein.store import files
from longrein.store.directory import RunDirectory


class MetricsWriter:
    def __init__(self, directory: RunDirectory) -> None:
        self._directory = directory
        self._loggers: list[GuardedLogger] = []

    def open_loggers(self, config: dict[str, Any], step: int) -> None:
        with randomness.isolated(0, "logger"):
            self._loggers = GuardedLogger.each_of(self._directory, config, step)

    def add(self, row: dict[str, Any]) -> None:
        self._directory.append_row(row)
        self._send(row)

    def amend(self, rows: list[dict[str, Any]]) -> None:
        """Rewrite the file with `rows`, of which only the last has changed, and send that one to the loggers."""
        self.restore("".join(map(files.to_json, rows)).encode())
        self._send(rows[-1])

    def show(self, item: Histogram | Image, step: int) -> None:
        for logger in self._loggers:
            logger.log_media(item, step)

    def content(self) -> bytes:
        """Return the bytes of `metrics.jsonl`, for a checkpoint to store."""
        path = self._directory.metrics_file
        return path.read_bytes() if path.exists() else b""

    def restore(self, content: bytes) -> None:
        with files.atomic(self._directory.metrics_file) as file:
            file.write(content)

    def saved(self, step: int, in_a_hurry: bool) -> None:
        """Tell the loggers that a checkpoint covers everything up to `step`."""
        with randomness.isolated(0, "logger"):
            for logger in self._loggers:
                logger.saved(step, in_a_hurry)

    def close(self, summary: dict[str, Any]) -> None:
        for logger in self._loggers:
            logger.close(summary)

    def _send(self, row: dict[str, Any]) -> None:
        for logger in self._loggers:
            logger.log(row)
