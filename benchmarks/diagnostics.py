"""The share of a run's CPU time that goes into the metrics of docs/guides/not_learning.md.

python benchmarks/diagnostics.py
"""

import contextlib
import functools
import io
import tempfile
import time
from unittest import mock

import torch

import longrein
from longrein import loop
from longrein.agents import Agent
from longrein.compiler import compiled as compiled_steps
from longrein.compiler import inductor
from longrein.evaluation import Forecast

RUNS = [
    "agent=ppo env=cartpole steps=30000",
    "agent=dqn env=cartpole steps=12000",
    "agent=sac env=pendulum steps=2500 agent.hidden=[64,64]",
]
MEASURES = [(Agent, "metrics"), (Agent, "log_value_fit"), (Agent, "_count_dormant_units"), (Forecast, "add")]


def share(overrides, compiled):
    """The gradient's norm counts in full, although agents that clip it need it anyway. A compiled step works it out
    inside, where it cannot be timed. The time of compiling is left out."""
    seconds = {"run": 0.0, "measures": 0.0, "compiling": 0.0}

    def timed(function, account):
        @functools.wraps(function)
        def wrapper(*arguments, **options):
            began = time.process_time()
            try:
                return function(*arguments, **options)
            finally:
                seconds[account] += time.process_time() - began

        return wrapper

    with contextlib.ExitStack() as stack:
        for owner, name in MEASURES if compiled else [*MEASURES, (torch.linalg, "vector_norm")]:
            stack.enter_context(mock.patch.object(owner, name, timed(getattr(owner, name), "measures")))
        stack.enter_context(mock.patch.object(compiled_steps, "obstacle", lambda device: None))
        stack.enter_context(mock.patch.object(inductor, "compile_step", timed(inductor.compile_step, "compiling")))
        stack.enter_context(mock.patch.object(loop, "train", timed(loop.train, "run")))
        stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        common = ["tuned=null", "device=cpu", f"compile={compiled}"]
        longrein.train([*overrides.split(), *common, f"hydra.run.dir={folder}/run"])
    return seconds["measures"] / (seconds["run"] - seconds["compiling"])


if __name__ == "__main__":
    for run in RUNS:
        print(f"{run}: {share(run, False):.1%} eager, {share(run, True):.1%} compiled")
