"""`longrein report`."""

import os
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from longrein.errors import ConfigError
from longrein.report import curves, grouping, pages, results
from longrein.status import survey
from longrein.store import files

_OUTPUTS = (
    "curves.png",
    "curves.pdf",
    "results.csv",
    "measures.csv",
    "aggregate.csv",
    "runs.csv",
    "results.md",
    "report.html",
)


def main(options: Namespace) -> None:
    found = {run.path: run for root in options.directories for run in survey.find(root)}
    runs = grouping.load(survey.survey(list(found.values())))
    groups = grouping.group(runs)
    evaluations = [[curves.series(run, "eval/return") for run in group.counted] for group in groups]
    root = Path(os.path.commonpath([path.parent for path in found]))
    across = results.across_envs(groups, _ranges(groups, evaluations))
    sections = [
        results.final_returns(groups),
        *filter(None, [results.other_measures(groups), across, results.caveats(groups, root)]),
        results.left_out(runs, groups, root),
    ]
    figure, caption = _figure(groups, evaluations, options.metric)

    outputs = {f"curves.{kind}": content for kind, content in figure.items()}
    outputs |= {f"{section.name}.csv": section.data.csv().encode() for section in sections if section.data}
    outputs["results.md"] = pages.markdown(sections, caption, bool(figure)).encode()
    outputs["report.html"] = pages.page(sections, caption, figure.get("png"), root.name).encode()
    out = (options.out or options.directories[0] / "report").expanduser()
    _write(out, outputs)
    print(f"{pages.terminal(sections)}\n\n{caption}\nWrote {', '.join(outputs)} to {out}")


def _ranges(groups: Sequence[grouping.Group], evaluations: list[list[np.ndarray]]) -> dict[str, tuple[float, float]]:
    seen: dict[str, list[float]] = {}
    for group, runs in zip(groups, evaluations, strict=True):
        if runs:
            seen.setdefault(group.env, []).extend(np.concatenate([group.returns, *(run[1] for run in runs)]).tolist())
    return {env: (min(values), max(values)) for env, values in seen.items()}


def _figure(
    groups: Sequence[grouping.Group], evaluations: list[list[np.ndarray]], metric: str | None
) -> tuple[dict[str, bytes], str]:
    """Online runs that evaluated only at their end are drawn by their training returns."""
    counted = [run for group in groups for run in group.counted]
    if not counted:
        return {}, "There are no curves, since no run has finished."
    sparse = all(run.shape[1] < 2 for runs in evaluations for run in runs)
    online = all(run.standing.summary.get("train_return") is not None for run in counted)
    metric = metric or ("episode/return" if sparse and online else "eval/return")
    if metric != "eval/return":
        evaluations = [[curves.series(run, metric) for run in group.counted] for group in groups]
    drawn = list(filter(None, map(curves.average, groups, evaluations)))
    if not drawn:
        known = sorted({key for row in counted[0].standing.directory.rows() for key in row})
        raise ConfigError(f"No run has logged {metric}. The first has: {', '.join(known) or 'no rows'}.")
    figure, notes = curves.draw(drawn, metric)
    shown = {id(curve.group) for curve in drawn}
    if lacking := [f"{group.label} on {group.env}" for group in groups if group.counted and id(group) not in shown]:
        notes.append(f"It was not logged by: {'; '.join(lacking)}.")
    return figure, " ".join([f"Curves: the mean of {metric} over seeds, with a 95% t band at each step.", *notes])


def _write(out: Path, outputs: dict[str, bytes]) -> None:
    """An earlier report is replaced whole. Other files of the same names are not."""
    taken = [name for name in _OUTPUTS if (out / name).exists()]
    if taken and not {"report.html", "runs.csv"} <= set(taken):
        raise ConfigError(f"{out} holds {', '.join(taken)}, but no report. Choose another directory with --out.")
    with files.writing(out):
        out.mkdir(parents=True, exist_ok=True)
        for name in set(taken) - set(outputs):
            (out / name).unlink()
    for name, content in outputs.items():
        with files.atomic(out / name) as file:
            file.write(content)
