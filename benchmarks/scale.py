"""How Longrein holds up at size: full buffers, large checkpoints and datasets, and a sweep of 1,000 runs.

python benchmarks/scale.py [buffers] [checkpoints] [datasets] [commands]
"""

import contextlib
import io
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import torch
from rich.console import Console

import longrein
from longrein import datasets, loop
from longrein.assembly.configs import resolve
from longrein.config.compose import Composer
from longrein.core.experience import Step
from longrein.datasets import Episode, minari_writing
from longrein.status.dashboard import Dashboard
from longrein.store import tensor_files
from longrein.store.directory import Origin, RunDirectory

RNG = np.random.default_rng(0)


def seconds(action, *arguments, **options):
    began = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - began


def filled(*overrides):
    """An experiment whose buffer is full of copies of its own first steps."""
    experiment = longrein.build([*overrides, "steps=1e9", "compile=false", "device=cpu", "buffer.warmup=0"])
    steps = Step.join([experiment.source.step() for _ in range(1000)])
    buffer = experiment.buffer
    while buffer.storage.added < buffer.storage.capacity:
        buffer.add(steps)
    buffer.rounds = buffer.storage.added // buffer.train_every  # The copies are owed no updates.
    return experiment


def train(experiment, steps):
    end = experiment.clock.step + steps
    return seconds(lambda: loop.train(experiment, lambda: experiment.clock.step < end))


def buffers(scratch):
    """The cheapest update, DQN with 64-64, so that the buffer's share is as large as it gets."""
    dqn = ["agent=dqn", "agent.hidden=[64,64]", "buffer.train_every=1", "buffer.updates=1"]
    for name in ("replay", "prioritized"):
        runs = [filled(*dqn, f"buffer={name}", f"buffer.capacity={capacity}") for capacity in (10**5, 10**6)]
        for run in runs:
            train(run, 300)
        before = psutil.Process().memory_info().rss
        rounds = [[train(run, 500) for run in runs] for _ in range(7)]
        small, large = (500 / statistics.median(times) for times in zip(*rounds, strict=True))
        grown = (psutil.Process().memory_info().rss - before) / 1e6
        print(f"{name}: {small:.0f} steps/s at 100k, {large:.0f} at 1M ({large / small - 1:+.0%}); grew {grown:.1f} MB")


def checkpoint(experiment, path):
    tensor_files.save(path, experiment.state_dict())


def checkpoints(scratch):
    cases = [["agent=sac", "env=halfcheetah"], ["agent=sac", "env=ant"], ["agent=dqn", "env=atari"]]
    for overrides in cases:
        experiment, path = filled(*overrides), scratch / "checkpoint.pt"
        taken = seconds(checkpoint, experiment, path)
        size = f"{experiment.buffer.storage.size:,} steps, {path.stat().st_size / 1e6:,.0f} MB"
        print(f"Checkpoint of {overrides[1]} ({size}): {taken:.1f} s")


def loading(scratch):
    for env, length in (("halfcheetah", 1000), ("cartpole", 25)):
        spaces = longrein.build([f"env={env}"]).source.context.spaces
        shown = RNG.random((length + 1, *spaces.observation.shape)).astype(spaces.observation.dtype)
        actions, ends = np.array([spaces.action.sample() for _ in range(length)]), np.arange(length) == length - 1
        episodes = [Episode(shown, actions, np.ones(length), ends, ends & False)] * (10**6 // length)
        minari_writing.write(scratch / env, spaces, None, episodes, "benchmark")
        taken = seconds(datasets.load, [str(scratch / env)], spaces)
        print(f"Loading 1M steps of {env} in {len(episodes):,} episodes: {taken:.1f} s")


def commands(scratch):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        summary = longrein.train(["steps=512", f"hydra.run.dir={scratch}/model"])
    config, row = resolve(Composer([]).compose()), RunDirectory(scratch / "model").rows()[-1]
    for number in range(1000):
        group, seed = divmod(number, 20)
        run, lr = RunDirectory(scratch / f"sweep/{number}"), (group + 1) / 1e4
        run.path.mkdir(parents=True)
        run.create(
            config | {"seed": seed, "agent": config["agent"] | {"lr": lr}},
            Origin([f"agent.lr={lr}", f"seed={seed}"], []),
        )
        for step in range(1, 101):
            run.append_row(row | {"step": 1000 * step, "eval/return": step * group + 100 * RNG.normal()})
        run.write_summary(summary | {"eval_return": 100 * group + RNG.normal()})
    for command in (["--help"], ["status", "model"], ["status", "sweep"], ["report", "sweep"]):
        call = [sys.executable, "-m", "longrein", *command]
        taken = seconds(subprocess.run, call, cwd=scratch, capture_output=True, check=True)
        print(f"longrein {command[0]}{' on 1,000 runs' * ('sweep' in command)}: {taken:.2f} s")
    dashboard, console = Dashboard(scratch / "sweep", "eval/return"), Console(file=io.StringIO(), width=80)
    screens = [seconds(lambda: (dashboard.read(), console.print(dashboard.drawn(80, 24)))) for _ in range(6)]
    print(
        f"longrein watch on 1,000 runs: {screens[0]:.2f} s for the first screen, then at most {max(screens[1:]):.2f} s"
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    parts = {"buffers": buffers, "checkpoints": checkpoints, "datasets": loading, "commands": commands}
    if not set(sys.argv[1:]) <= set(parts):
        sys.exit(__doc__)
    for part in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[part](Path(folder))
