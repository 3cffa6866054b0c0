"""Population-based training against random search with the same env steps, both judged on the same fresh seeds.

python benchmarks/population.py DIRECTORY [STUDIES] (optuna extra)
"""

import sys
from pathlib import Path

import numpy as np

from longrein.cli import main
from longrein.report import intervals
from longrein.store.directory import RunDirectory
from longrein.store.study_record import StudyRecord
from longrein.tables import Table

TASK = """agent=ppo env=tensor_pendulum env.num_envs=64 buffer.length=50 agent.batch_size=800 agent.epochs=4
    steps=192000 eval.every=32000 log.every=32000 compile=false
    hydra/sweeper=optuna hydra/sweeper/sampler=random hydra.sweeper.n_trials=8 agent.lr=tag(log,interval(1e-4,3e-2))
    agent.gae_lambda=interval(0.5,1) reward_signal.extrinsic.gamma=interval(0.8,0.999)"""


def study(root, number, *settings):
    """The winner's own score, and the returns of its settings on the fresh seeds."""
    own = [f"hydra.sweeper.sampler.seed={number}", f"seed={10 * number}", f"hydra.sweep.dir={root}"]
    main(["train", "-m", *TASK.split(), *own, "hydra.sweeper.test_seeds=3", *settings])
    record = StudyRecord.read(root)
    fresh = [RunDirectory(root / run).summary()["eval_return"] for run in record.tests["winner"]]
    return record.winner.values[-1], fresh


if __name__ == "__main__":
    folder, rows, gains = Path(sys.argv[1]), [], []
    for number in range(int(sys.argv[2]) if sys.argv[2:] else 3):
        population = study(folder / f"population_{number}", number, "hydra.sweeper.generations=6")
        plain = study(folder / f"plain_{number}", number)
        cells = [[f"{own:.0f}", ", ".join(f"{each:.0f}" for each in fresh)] for own, fresh in (population, plain)]
        rows.append([number, *cells[0], *cells[1]])
        gains.append(np.mean(population[1]) - np.mean(plain[1]))
    print(
        Table(["Study", "Population's winner", "on fresh seeds", "Search's winner", "on fresh seeds"], rows).markdown()
    )
    print(
        "The population's gain on fresh seeds, over the studies:", intervals.in_words(intervals.mean(np.array(gains)))
    )
