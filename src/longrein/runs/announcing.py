"""What a finished run prints."""

import logging
from contextlib import suppress
from typing import Any

from longrein.evaluation import manner
from longrein.store.directory import RunDirectory, caveats_of
from longrein.tables import printable

log = logging.getLogger(__name__)


def announce(directory: RunDirectory, summary: dict[str, Any]) -> dict[str, Any]:
    if summary["status"] == "paused":
        log.info(f"Paused at step {summary['steps']:,}.")
        return summary
    settings = directory.config()["eval"]
    if summary["eval_return"] is not None:
        spread = f"standard deviation {summary['eval_return_std']:.2f}"
        episodes = f"mean of {settings['episodes']} {manner(settings)}"
        result = f"{summary['eval_return']:.2f} (final policy; {episodes}, {spread})"
    elif summary["train_return"] is not None:
        result = (
            f"{summary['train_return']:.2f} (the last training episodes, with exploration; there was no evaluation)"
        )
    else:
        result = "none: there was no evaluation, and no training episode ended"
    measures = ", ".join(f"{printable(name)} {summary[name]:.4g}" for name in summary.get("measures", ()))
    lines = [
        f"Finished {summary['steps']:,} steps and {summary['updates']:,} updates in {summary['train_seconds']:,.1f} s.",
        f"  Return   {result}",
    ]
    if measures:
        lines.append(f"  Also     {measures}")
    if ended_because := summary.get("ended_because"):
        lines.append(f"  Ended    early: {ended_because}")
    if unfinished := summary.get("eval_unfinished"):
        lines.append(f"  Cut      {unfinished} of these episodes, at eval.max_steps")
    lines += [f"  Note     {note}" for note in caveats_of(summary)]
    lines += [f"  Not bit-exact since {cause}" for cause in summary["inexact_because"]]
    lines.append(f"  Results  {directory.path}")
    log.debug("\n".join(lines))
    with suppress(OSError):
        print("\n".join(lines), flush=True)
    return summary
