"""Runs on disk with chosen results, and their report."""

import csv
import functools
from pathlib import Path

from helpers import checked, cli

from longrein.store.directory import BLANK_SUMMARY, Origin, RunDirectory


@functools.cache
def config(*overrides):
    return checked(overrides)


def store(finals, *overrides, status="finished", first_seed=0):
    """Runs on disk, one for each final return."""
    for seed, final in enumerate(finals, first_seed):
        run = RunDirectory(f"runs/{len(list(Path('runs').glob('*')))}")
        run.path.mkdir(parents=True)
        run.create(config(*overrides) | {"seed": seed}, Origin([*overrides, f"seed={seed}"], []))
        for step in (1, 2):
            run.append_row(
                {
                    "step": 100 * step,
                    "eval/return": final * (step - 1),
                    "agent/loss": final + step,
                    "time/seconds": step + seed / 2,
                }
            )
        error = "it <b>broke</b>" if status == "failed" else None
        run.write_summary(
            BLANK_SUMMARY | {"status": status, "steps": 200, "updates": 1, "eval_return": final, "error": error}
        )


def report(name="results", *options):
    result = cli("report", "runs", "--out", "out", *options)
    assert result.code == 0, result.err
    return list(csv.DictReader(Path(f"out/{name}.csv").read_text().splitlines()))
