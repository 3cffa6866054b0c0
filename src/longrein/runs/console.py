"""A run's console output: log messages, a progress bar or plain lines, and the final result."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from tqdm import tqdm

from longrein.evaluation import describe_episodes
from longrein.store import files, secrets
from longrein.store.directory import RunDirectory, broken_limits, caveats_of
from longrein.tables import printable

_log = logging.getLogger("longrein")
_LINE_EVERY_SECONDS = 10


class _Notices(logging.Handler):
    """Prints log messages above the progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        _say(record.getMessage())


class _Scrubbed(logging.Formatter):
    """Removes secrets from log messages, since an env's error may quote a token that it was given."""

    def format(self, record: logging.LogRecord) -> str:
        return secrets.scrub(super().format(record))


@contextmanager
def silenced() -> Iterator[None]:
    """Log only errors within the block, for a dry run of work that will be done again."""
    level = _log.level
    _log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        _log.setLevel(level)


@contextmanager
def held_back() -> Iterator[list[logging.LogRecord]]:
    """Collect the package's log records while the log file must not be written yet."""
    handler = BufferingHandler(sys.maxsize)
    _log.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        _log.removeHandler(handler)


@contextmanager
def notices(log_file: Path | None = None, earlier: Iterable[logging.LogRecord] = ()) -> Iterator[None]:
    """Send the package's log to the terminal, or else to `log_file`, starting with the `earlier` records."""
    handler: logging.Handler = _Notices(logging.INFO)
    if not log_file and any(isinstance(other, _Notices) for other in _log.handlers):
        handler = logging.NullHandler()
    if log_file:
        with files.writing(log_file):
            handler = logging.FileHandler(log_file, encoding="utf-8")
        handler.setFormatter(_Scrubbed("%(asctime)s %(message)s"))
        handler.handleError = lambda record: None  # type: ignore[method-assign]  # A full disk is reported once.
        for record in earlier:
            handler.handle(record)
    level, propagate = _log.level, _log.propagate
    _log.addHandler(handler)
    _log.setLevel(logging.DEBUG)
    _log.propagate = False
    try:
        yield
    finally:
        _log.removeHandler(handler)
        _log.setLevel(level)
        _log.propagate = propagate
        with suppress(OSError):
            handler.close()


class Progress:
    """Shows a progress bar on a terminal, and elsewhere prints a line every ten seconds."""

    def __init__(self, start: int, total: int, unit: str = "steps") -> None:
        self._start, self._total, self._unit = start, total, unit
        self._began = self._last_line = time.monotonic()
        layout = "{percentage:3.0f}%|{bar}| {desc}"
        self._bar = tqdm(total=total, initial=start, bar_format=layout, dynamic_ncols=True, leave=False, disable=None)

    def show(self, step: int, details: str) -> None:
        now = time.monotonic()
        speed = (step - self._start) / max(now - self._began, 1e-9)
        left = tqdm.format_interval((self._total - step) / speed) if speed else "?"
        line = f"{step:,}/{self._total:,}  {details}  {speed:,.0f} {self._unit}/s  {left} left"
        if not self._bar.disable:
            self._bar.n = step
            self._bar.set_description_str(line)
        elif now - self._last_line >= _LINE_EVERY_SECONDS or step == self._total:
            self._last_line = now
            _say(line)

    def close(self) -> None:
        self._bar.close()


def announce(directory: RunDirectory, summary: dict[str, Any]) -> dict[str, Any]:
    """Print the result of a finished or paused run, and return its summary."""
    if summary["status"] == "paused":
        _log.info(f"Paused at step {summary['steps']:,}.")
        return summary
    settings = directory.config()["eval"]
    if summary["eval_return"] is not None:
        spread = f"standard deviation {summary['eval_return_std']:.2f}"
        episodes = f"mean of {settings['episodes']} {describe_episodes(settings)}"
        if "eval_win_rate" in summary:
            episodes += " from each side, against each fixed opponent"
        result = f"{summary['eval_return']:.2f} (final policy; {episodes}, {spread})"
    elif summary["train_return"] is not None:
        result = (
            f"{summary['train_return']:.2f} (the last training episodes, with exploration; there was no evaluation)"
        )
    else:
        result = "none: there was no evaluation, and no training episode ended"
    lines = [
        f"Finished {summary['steps']:,} steps and {summary['updates']:,} updates in {summary['train_seconds']:,.1f} s.",
        f"  Return   {result}",
    ]
    if measures := ", ".join(f"{printable(name)} {summary[name]:.4g}" for name in summary.get("measures", ())):
        lines.append(f"  Also     {measures}")
    if limits := ", ".join(f"{printable(name)} {limit:g}" for name, limit in summary.get("limits", {}).items()):
        lines.append(f"  Limit    {limits}")
    if ended_because := summary.get("ended_because"):
        lines.append(f"  Ended    early: {ended_because}")
    if unfinished := summary.get("eval_unfinished"):
        lines.append(f"  Cut      {unfinished} of these episodes, at eval.max_steps")
    lines += [f"  Note     {note}" for note in [*caveats_of(summary), *broken_limits(summary)]]
    lines += [f"  Not bit-exact since {cause}" for cause in summary["inexact_because"]]
    lines.append(f"  Results  {directory.path}")
    _log.debug("\n".join(lines))
    with suppress(OSError):
        print("\n".join(lines), flush=True)
    return summary


def _say(line: str) -> None:
    with suppress(OSError):  # A closed pipe or a lost terminal must not end a run.
        tqdm.write(line, sys.stderr)
