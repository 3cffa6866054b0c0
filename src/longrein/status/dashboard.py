"""What `longrein watch` shows: a curve for each group of runs, and a table of the runs."""

import json
import os
import re
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import plotext
from rich.console import Group
from rich.table import Table
from rich.text import Text

from longrein.status import survey
from longrein.status.survey import RunStatus
from longrein.store import study_record
from longrein.tables import brief, printable

_COLOURS = (33, 208, 35, 169, 220, 45)  # of a terminal's 256, and readable on both dark and light ground
_ORDER = ("failed", "died", "unreadable", "running", "unknown", "queued", "interrupted", "paused", "not started")
_STYLES = {"failed": "red", "died": "red", "unreadable": "red", "running": "green", "finished": "dim"}
_MOST_SEEDS, _POINTS = 30, 120


class _Series:
    """One metric of one run. Only the log entries that are new since the last call are read."""

    def __init__(self, path: Path, metric: str) -> None:
        key = re.escape(json.dumps(metric, ensure_ascii=False).encode())
        self._path = path
        self._pattern = re.compile(rb'^\{"step": (\d+).*?' + key + rb": (-?\d[\d.e+-]*)", re.MULTILINE)
        self._last_line, self._end, self._points = b"", 0, np.zeros((0, 2))

    def points(self) -> np.ndarray:
        """Return the steps and the values, `[entries, 2]`."""
        try:
            with self._path.open("rb") as file:
                file.seek(self._end - len(self._last_line))
                if file.read(len(self._last_line)) != self._last_line:  # A resume has rolled the file back.
                    self._last_line, self._end, self._points = b"", file.seek(0), self._points[:0]
                new = b"".join(file.read().rpartition(b"\n")[:2])
        except OSError:
            return self._points
        if new:
            self._end, self._last_line = self._end + len(new), new[new.rfind(b"\n", 0, -1) + 1 :]
            found = np.array(self._pattern.findall(new), float).reshape(-1, 2)
            self._points = np.concatenate([self._points, found])
        return self._points


class Dashboard:
    """Reads only the runs' files, so it works from any machine that sees them."""

    def __init__(self, root: Path, metric: str | None) -> None:
        self._root, self._metric = root.expanduser().resolve(), metric
        self._series: dict[tuple[Path, str], _Series] = {}
        self._runs: list[tuple[RunStatus, str]] = []  # each with the overrides that set it apart

    @property
    def is_active(self) -> bool:
        return any(status.is_active for status, _ in self._runs) or study_record.is_live(self._root)

    @property
    def uses_slurm(self) -> bool:
        return any(survey.job_of(status.directory).kind == "slurm" for status, _ in self._runs if status.is_active)

    def read(self) -> None:
        statuses = survey.survey(survey.find(self._root))
        names = survey.varying([each.overrides for each in statuses])
        versions = Counter(file for file, _ in {item for each in statuses for item in each.code.items()})
        for index, status in enumerate(statuses):  # Runs of different code are never averaged.
            edited = [
                f"code.{file}={digest.rpartition('+')[2][:6]}"
                for file, digest in status.code.items()
                if versions[file] > 1
            ]
            names[index] = " ".join([*edited, names[index]]).strip()
        runs = zip(statuses, names, strict=True)
        self._runs = sorted(runs, key=lambda run: (*_ORDER, "finished").index(run[0].state))

    def drawn(self, width: int, height: int) -> Group:
        """Return a screen of this size."""
        is_online = any(status.summary.get("train_return") is not None for status, _ in self._runs)
        metric = self._metric or ("episode/return" if is_online else "eval/return")
        groups = defaultdict(list)
        for status, overrides in sorted(self._runs, key=lambda run: not run[0].summary.get("steps")):
            groups[re.sub(r"(^| )seed=\S+", "", overrides).strip()].append(status)
        names = sorted(list(groups)[: len(_COLOURS) if height >= 30 else 4])
        curves = {name: curve for name in names if len(curve := self._mean(groups[name][:_MOST_SEEDS], metric))}
        legend = [
            _line((f"━━ {brief(name) or 'all runs'} ({_count(len(groups[name]))})", f"color({colour})"))
            for name, colour in zip(curves, _COLOURS, strict=False)
        ]
        about = f"{printable(metric)}, as the mean of the seeds that have got so far"
        if len(groups) > len(names):
            about = f"{printable(metric)}, as a mean over seeds, for {len(names)} of {len(groups):,} groups"
        title = _line((f"{printable(self._root.name)}: ", "bold"), survey.tally([run[0] for run in self._runs]))
        rows = max(min(len(self._runs), (height - len(legend)) // 3), 1)
        plot = _plot(list(curves.values()), width, max(min(height - len(legend) - rows - 4, 24), 5))
        upper = [_line((about, "dim")), plot, *legend] if curves else [_line(f"No run has logged {printable(metric)}.")]
        used = 3 + (len(plot.plain.splitlines()) + len(legend) + 1 if curves else 1)
        return Group(title, *upper, *self._table(max(height - used, 1)))

    def _mean(self, statuses: list[RunStatus], metric: str) -> np.ndarray:
        files = [status.directory.metrics_file for status in statuses]
        series = [self._series.setdefault((file, metric), _Series(file, metric)).points() for file in files]
        if not (series := [each for each in series if len(each)]):
            return np.zeros((0, 2))
        steps = np.unique(np.concatenate([each[:, 0] for each in series]))
        steps = steps[np.linspace(0, len(steps) - 1, min(len(steps), _POINTS)).astype(int)]
        values = [np.interp(steps, each[:, 0], each[:, 1], left=np.nan, right=np.nan) for each in series]
        return np.stack([steps, np.nanmean(values, 0)], 1)

    def _table(self, rows: int) -> list[Table | Text]:
        table = Table(box=None, pad_edge=False, expand=True)
        for name in ("Run", "State", "Steps", "Done", "Return", "Eval"):
            table.add_column(name, justify="left" if name in ("Run", "State") else "right", no_wrap=True, max_width=20)
        table.add_column("Settings", no_wrap=True, ratio=1)
        for status, overrides in self._runs[:rows]:
            summary, name = status.summary, os.path.relpath(status.directory.path, self._root)
            progress = ["-", "-"]
            if "total_steps" in summary:
                progress = [_short(summary["steps"]), f"{summary['steps'] * 100 // summary['total_steps']}%"]
            returns = [
                "-" if (value := summary.get(key)) is None else f"{value:.4g}"
                for key in ("train_return", "eval_return")
            ]
            cells = [name, status.state, *progress, *returns, f"{brief(overrides)} {status.error or ''}".strip()]
            table.add_row(*(Text(printable(cell)) for cell in cells), style=_STYLES.get(status.state))
        more = len(self._runs) - rows
        return [table, _line((f"and {more:,} more, which longrein status lists", "dim"))] if more > 0 else [table]


def _plot(curves: list[np.ndarray], width: int, height: int) -> Text:
    if not curves:
        return Text()
    figure = plotext.figure
    figure.clear()
    plotext.terminal.limit(False, False)
    figure.plot_size(width, height)
    figure.theme("colorless")
    for curve, colour in zip(curves, _COLOURS, strict=False):
        marker = plotext.marker("braille", plotext.pixel(foreground=colour))
        figure.draw(figure.signal(*curve.T.tolist(), marker=marker).lines())
    ticks = np.linspace(0, max(curve[-1, 0] for curve in curves), 5).tolist()
    figure.ruler("x").lim(0, ticks[-1])
    figure.ruler("x").ticks(ticks, [*map(_short, ticks)])
    return Text.from_ansi(figure.build().string().rstrip("\n"), no_wrap=True, overflow="crop")


def _line(*parts: str | tuple[str, str]) -> Text:
    return Text.assemble(*parts, no_wrap=True, overflow="ellipsis")


def _count(runs: int) -> str:
    if runs > _MOST_SEEDS:
        return f"{_MOST_SEEDS} of {runs:,} seeds"
    return f"{runs} seeds" if runs > 1 else "1 seed"


def _short(steps: float) -> str:
    unit, size = next((pair for pair in (("G", 1e9), ("M", 1e6), ("k", 1e3)) if steps >= pair[1]), ("", 1))
    return f"{steps / size:.4g}{unit}"
