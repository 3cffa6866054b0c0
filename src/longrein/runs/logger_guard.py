"""A logger that cannot end, or hold up, a run."""

import logging
import threading
from collections.abc import Callable
from typing import Any

from longrein.assembly import schema
from longrein.assembly.components import instantiate
from longrein.config.overrides import key_of
from longrein.core.outbox import Histogram, Image
from longrein.loggers.base import Logger, RunInfo
from longrein.store.directory import RunDirectory

log = logging.getLogger(__name__)

_CLOSING_SECONDS = 300
_HURRIED_SECONDS = 10  # After an interruption, a scheduler may be about to kill the process.


class GuardedLogger:
    """After its first error the logger is dropped. One that is new to a run is sent the rows so far."""

    def __init__(self, directory: RunDirectory, config: dict[str, Any], step: int) -> None:
        self._name = config["groups"]["logger"]
        self._logger: Logger | None = None
        self._attempt(lambda: self._open(directory, config, step))

    def log(self, row: dict[str, Any]) -> None:
        if logger := self._logger:
            self._attempt(lambda: logger.log(dict(row)))

    def log_media(self, item: Histogram | Image, step: int) -> None:
        if logger := self._logger:
            self._attempt(lambda: logger.log_media(item, step))

    def close(self, summary: dict[str, Any]) -> None:
        if logger := self._logger:
            closing = threading.Thread(target=self._attempt, args=[lambda: logger.close(summary)], daemon=True)
            closing.start()
            closing.join(_HURRIED_SECONDS if summary["status"] == "interrupted" else _CLOSING_SECONDS)

    def _open(self, directory: RunDirectory, config: dict[str, Any], step: int) -> None:
        folder = schema.locate(config["logger"]["_target_"]).folder
        is_new = folder is not None and not (directory.path / folder).exists()
        self._logger = instantiate(config["logger"], run_info(directory, config, 0 if is_new else step))
        for row in directory.rows() if is_new else ():
            self.log(row)

    def _attempt(self, action: Callable[[], None]) -> None:
        try:
            action()
        except Exception as error:
            self._logger = None
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            log.warning(f"logger={self._name} failed and is now off ({cause}). metrics.jsonl has every row.")
            log.debug("The logger's traceback:", exc_info=error)


def run_info(directory: RunDirectory, config: dict[str, Any], step: int) -> RunInfo:
    record, groups = directory.record(), config["groups"]
    typed = [item for item in record["overrides"] if _tells_runs_apart(key_of(item))]
    group = " ".join(
        [groups["agent"], *([] if groups["env"] == "gym" else [groups["env"]]), config["env"]["id"], *typed]
    )
    name = record["name"] or f"{group} seed={config['seed']}"
    return RunInfo(directory.path, config, record["id"], name, group, step)


def _tells_runs_apart(key: str) -> bool:
    incidental = ("hydra", "logger", "launcher", "checkpoint")
    return key not in ("agent", "env", "env.id", "seed") and not key.startswith(incidental)
