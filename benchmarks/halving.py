"""Successive halving against plain search with no fewer env steps, both judged on the same fresh seeds.

python benchmarks/halving.py DIRECTORY [STUDIES] (optuna and envpool extras)
"""

import math
import sys
from pathlib import Path

import numpy as np

from longrein.cli import main
from longrein.report import intervals
from longrein.report.intervals import in_words
from longrein.store.directory import RunDirectory
from longrein.store.study_record import StudyRecord
from longrein.tables import Table

STEPS = 18_432
TASK = ["agent=ppo", "env=envpool", "env.id=Acrobot-v1", f"steps={STEPS}", "eval.episodes=10"]


def study(root, number, *settings):
    """Its record, and the steps that its search took."""
    own = [f"hydra.sweeper.sampler.seed={number}", f"seed={number}", f"hydra.sweep.dir={root}"]
    main(["train", "sweep=tune", *TASK, *own, *settings])
    record = StudyRecord.read(root)
    return record, sum(RunDirectory(root / run).summary()["steps"] for trial in record.trials for run in trial.runs)


def fresh(root, runs):
    return in_words(intervals.mean(np.array([RunDirectory(root / run).summary()["eval_return"] for run in runs])))


if __name__ == "__main__":
    folder, rows = Path(sys.argv[1]), []
    for number in range(int(sys.argv[2]) if sys.argv[2:] else 3):
        halved, plain = folder / f"halving_{number}", folder / f"plain_{number}"
        first, spent = study(halved, number, "hydra.sweeper.n_trials=18", "hydra.sweeper.rungs=2")
        second, matched = study(plain, number, f"hydra.sweeper.n_trials={math.ceil(spent / STEPS)}")
        winners = fresh(halved, first.tests["winner"]), fresh(plain, second.tests["winner"])
        rows.append([number, f"{spent:,} / {matched:,}", *winners, fresh(plain, second.tests["untuned"])])
    print(Table(["Study", "Steps", "Halving", "Plain search", "Untuned"], rows).markdown())
