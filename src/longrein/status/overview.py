"""The table of runs that `longrein status` prints, and its count of runs by state."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from longrein.status import survey
from longrein.tables import Table, brief


def describe(root: Path, standings: Sequence[survey.Standing]) -> str:
    rows = []
    measures = list(dict.fromkeys(name for each in standings for name in each.summary.get("measures", ())))
    for standing, overrides in zip(standings, survey.varying([each.overrides for each in standings]), strict=True):
        summary, name = standing.summary, os.path.relpath(standing.directory.path, root.expanduser().resolve())
        progress = f"{summary['steps']:,}/{summary['total_steps']:,}" if "total_steps" in summary else None
        values = [summary.get(key) for key in ("train_return", "eval_return", *measures)]
        cells = [None if value is None else f"{value:.5g}" for value in values]
        edits = [f"{name} has changed since" for name in standing.directory.edits()] if standing.code else []
        note = "; ".join([standing.error] if standing.error else [*standing.caveat_notes, *edits])
        rows.append([name, brief(overrides) or None, standing.state, standing.device, progress, *cells, note])
    if any(each.error for each in standings):
        last_column = "Error"
    elif any(row[-1] for row in rows):
        last_column = "Note"
    else:
        last_column = ""
    header = ["Run", "Overrides", "State", "Device", "Steps", "Return", "Eval", *measures, last_column]
    return f"{Table(header, rows).plain()}\n{tally(standings)}"


def tally(standings: Sequence[survey.Standing]) -> str:
    return ", ".join(f"{count} {state}" for state, count in Counter(each.state for each in standings).most_common())
