"""How long it takes to compose, check and write a sweep of 2,000 runs. Nothing is launched."""

import tempfile
import time

from hydra.types import RunMode

from longrein.config.compose import Composer
from longrein.launch import sweep
from longrein.launch.base import Launcher
from longrein.launch.planning import Planner

SWEEPS = {
    "2,000 seeds": ["seed=range(2000)"],
    "2 agents, 2 envs, 100 rates, 5 seeds": [
        "agent=td3,sac",
        "env=pendulum,halfcheetah",
        "agent.lr=range(1,101)",
        "seed=range(5)",
    ],
}

for name, overrides in SWEEPS.items():
    with tempfile.TemporaryDirectory() as scratch:
        began = time.perf_counter()
        composer = Composer([*overrides, f"hydra.sweep.dir={scratch}"])
        planner = Planner(composer, composer.compose(RunMode.MULTIRUN), Launcher())
        jobs = planner.jobs(planner.grid())
        planned = time.perf_counter()
        sweep.freeze(jobs, composer.origin)
        print(f"{name}: {planned - began:.1f} s to plan, {time.perf_counter() - planned:.1f} s to write")
