"""The speed of a run on two processes, against the same config on one. Run it on two idle cores (mujoco extra).

python benchmarks/ranks.py [ROUNDS]

A speed is that of the median log entry, without the first two, by the wall clock. The two take turns.
"""

import statistics
import sys
import tempfile

import longrein
from longrein.tables import Table

SHARED = "env=halfcheetah eval.episodes=0 device=cpu"  # The presets compile.
WORKLOADS = {
    "PPO, 8 HalfCheetahs, minibatches of 256": "agent=ppo steps=20480 log.every=2048",
    "PPO, 64 HalfCheetahs, minibatches of 4,096": "agent=ppo env.num_envs=64 agent.batch_size=4096 steps=114688 "
    "log.every=16384",
    "SAC, 2 HalfCheetahs, 256-256, batches of 512": "agent=sac env.num_envs=2 agent.hidden=[256,256] steps=600 "
    "buffer.batch_size=512 buffer.warmup=100 exploration.random_steps=100 log.every=50",
}


def speed(overrides, processes):
    with tempfile.TemporaryDirectory() as folder:
        longrein.train([*SHARED.split(), *overrides.split(), f"processes={processes}", f"hydra.run.dir={folder}"])
        return longrein.results(folder)["time/steps_per_second"][2:].median()


if __name__ == "__main__":
    rows = []
    for name, overrides in WORKLOADS.items():
        rounds = [(speed(overrides, 1), speed(overrides, 2)) for _ in range(int(sys.argv[1]) if sys.argv[1:] else 3)]
        ratios = ", ".join(f"{two / one:.2f}" for one, two in rounds)
        rows.append([name, *(f"{statistics.median(each):,.1f}" for each in zip(*rounds, strict=True)), ratios])
    print(Table(["Steps per second", "One process", "Two", "Ratio in each round"], rows).markdown())
