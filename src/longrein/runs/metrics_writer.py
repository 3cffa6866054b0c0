"""Writing a run's log entries to `metrics.jsonl`, and then to its loggers, whose errors do not end the run."""

import heapq
import logging
import math
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from longrein.assembly.components import instantiate
from longrein.config.overrides import key_of
from longrein.core import randomness
from longrein.core.outbox import Media
from longrein.core.settings import Config
from longrein.errors import LongreinError
from longrein.loggers.base import Logger, RunInfo
from longrein.runs import artifacts
from longrein.store import files, migrations
from longrein.store.directory import RunDirectory
from longrein.store.user_code import locate

log = logging.getLogger(__name__)

_CLOSING_SECONDS = 300
_HURRIED_SECONDS = 20  # After an interruption, a scheduler may be about to kill the process.


class MetricsWriter:
    def __init__(self, directory: RunDirectory) -> None:
        self._directory = directory
        self._loggers: list[GuardedLogger] = []
        self._is_ahead = False  # whether an entry has been added since the last checkpoint

    def open_loggers(self, config: Config, step: int) -> None:
        with randomness.isolated(0, "logger"):
            run, sections = run_info(self._directory, config, step), migrations.loggers(config)
            self._loggers = [GuardedLogger(self._directory, name, section, run) for name, section in sections.items()]

    def add(self, row: dict[str, Any]) -> None:
        self._directory.append_row(row)
        self._is_ahead = True
        self._send(row)

    def amend(self, rows: list[dict[str, Any]]) -> None:
        """Rewrite the file with `rows`, of which only the last has changed, and send that one to the loggers."""
        self.restore("".join(map(files.to_json, rows)).encode())
        self._send(rows[-1])

    def show(self, item: Media, step: int) -> None:
        with randomness.isolated(0, "logger"):
            for logger in self._loggers:
                logger.log_media(item, step)

    def content(self) -> bytes:
        """Return the bytes of `metrics.jsonl`, for a checkpoint to store."""
        path = self._directory.metrics_file
        return path.read_bytes() if path.exists() else b""

    def restore(self, content: bytes) -> None:
        with files.atomic(self._directory.metrics_file) as file:
            file.write(content)

    def is_awaited(self) -> bool:
        """Whether a logger that someone may be watching is waiting for a checkpoint to receive new log entries."""
        return self._is_ahead and any(logger.is_followed() for logger in self._loggers)

    def saved(self, step: int, in_a_hurry: bool) -> None:
        """Tell the loggers that a checkpoint covers everything up to `step`."""
        self._is_ahead = False
        with randomness.isolated(0, "logger"):
            for logger in self._loggers:
                logger.saved(step, in_a_hurry)

    def close(self, summary: dict[str, Any]) -> None:
        for logger in self._loggers:
            logger.close(summary)

    def _send(self, row: dict[str, Any]) -> None:
        with randomness.isolated(0, "logger"):
            for logger in self._loggers:
                logger.log(row)


class GuardedLogger:
    """Wraps a logger, turns it off after its first error, and limits how long closing it may take.

    An append-only logger is reopened later to catch up. A logger that is new to a run is sent the earlier log entries.
    """

    def __init__(self, directory: RunDirectory, name: str, section: dict[str, Any], run: RunInfo) -> None:
        self._directory, self._name, self._section, self._run = directory, name, section, run
        self._class: type[Logger] = locate(section["_target_"])
        self._logger: Logger | None = None
        self._fed = self._saved = run.step
        self._reported: set[str] = set()
        self._attempt(self._open)

    def is_followed(self) -> bool:
        return bool(self._logger and self._logger.append_only and self._logger.is_followed)

    def log(self, row: dict[str, Any]) -> None:
        if (logger := self._logger) and not logger.append_only:
            self._attempt(lambda: logger.log(dict(row)))

    def log_media(self, item: Media, step: int) -> None:
        if (logger := self._logger) and not logger.append_only:
            self._attempt(lambda: logger.log_media(item, step))

    def saved(self, step: int, in_a_hurry: bool) -> None:
        """Note that a checkpoint covers everything up to `step`, and let an append-only logger catch up."""
        self._saved = step
        if self._class.append_only and not in_a_hurry:
            self._attempt(self._catch_up)

    def close(self, summary: dict[str, Any]) -> None:
        closing = threading.Thread(target=self._close, args=[summary], daemon=True)
        closing.start()
        closing.join(_HURRIED_SECONDS if summary["status"] == "interrupted" else _CLOSING_SECONDS)
        if closing.is_alive():
            self._abandon()

    def _close(self, summary: dict[str, Any]) -> None:
        def close() -> None:
            if self._class.append_only:
                self._catch_up(finished=summary["status"] == "finished")
            if self._logger:
                self._logger.close(summary)

        # The signal that interrupts a run may also have ended its logger's own process.
        again = self._class.append_only and summary["status"] == "interrupted"
        if not self._attempt(close, quietly=again) and again:
            self._attempt(close)

    def _open(self) -> None:
        folder = self._class.folder
        is_new = folder is not None and not (self._directory.path / folder).exists()
        self._logger, self._fed = instantiate(self._section, replace(self._run, step=0) if is_new else self._run), -1
        if self._class.append_only:
            self._catch_up()
        if is_new:
            for row in self._directory.rows():
                self.log(row)

    def _catch_up(self, finished: bool = False) -> None:
        if self._logger is None:
            self._open()
        assert self._logger is not None
        self._fed = feed(self._logger, self._directory, self._fed, None if finished else self._saved)

    def _abandon(self) -> None:
        with suppress(Exception):
            self._class.abandon()

    def _attempt(self, action: Callable[[], None], quietly: bool = False) -> bool:
        try:
            action()
        except Exception as error:
            self._logger = None
            self._abandon()
            cause = str(error) if isinstance(error, LongreinError) else f"{type(error).__name__}: {error}"
            cause = cause.partition("\n")[0].rstrip(".")
            outcome = "failed" if self._class.append_only else "failed and is now off"
            level = logging.DEBUG if quietly or cause in self._reported else logging.WARNING
            log.log(level, f"logger={self._name} {outcome} ({cause}). metrics.jsonl has every log entry.")
            log.debug("The logger's traceback:", exc_info=None if quietly else error)
            if not quietly:
                self._reported.add(cause)
            return False
        return True


def feed(logger: Logger, directory: RunDirectory, after: int, saved: int | None) -> int:
    """Send the log entries and media after step `after` that can no longer change, and return the step reached.

    `saved` is the step of the last checkpoint, or None for a finished run.
    """
    rows = [row for row in directory.rows() if row["step"] > after and (saved is None or row["step"] <= saved)]
    if saved is not None and rows and "eval/return" not in rows[-1]:
        rows.pop()  # This entry would still gain the final evaluation if the run ended now.
    reached = rows[-1]["step"] if rows else after
    media = artifacts.media(directory, after, math.inf if saved is None else reached)
    for step, item in heapq.merge(media, ((row["step"], row) for row in rows), key=lambda pair: pair[0]):
        if isinstance(item, dict):
            logger.log(item)
        else:
            logger.log_media(item, step)
    return reached


def run_info(directory: RunDirectory, config: Any, step: int) -> RunInfo:
    record, groups = directory.record(), config["groups"]
    env = config["env"]["id"] if groups["env"] == "gym" else f"{groups['env']} {config['env']['id']}"
    group = " ".join([groups["agent"], env, *(item for item in record["overrides"] if _tells_runs_apart(key_of(item)))])
    name = record["name"] or f"{group} seed={config['seed']}"
    return RunInfo(directory.path, config, record["id"], name, group, step)


def _tells_runs_apart(key: str) -> bool:
    incidental = ("hydra", "logger", "launcher", "checkpoint")
    return key not in ("agent", "env", "env.id", "seed") and not key.startswith(incidental)
