"""Tiny envs with known answers, their wrappers, and loggers and hooks that disturb a run at a chosen step."""

import os
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np
import psutil
from gymnasium.spaces import Discrete
from probe_envs import ACTIONS, OBSERVATIONS, Counter, Cue, Noise, Steady  # noqa: F401

from longrein.core import world
from longrein.hooks import Hook
from longrein.loggers import Logger


class ThreeForces(gymnasium.ActionWrapper):
    """Makes a one-dimensional continuous action discrete."""

    def __init__(self, env):
        super().__init__(env)
        self.action_space = Discrete(3)

    def action(self, action):
        return np.float32([action - 1])


class Lottery(gymnasium.RewardWrapper):
    """Replaces a reward of 3 by a draw from NumPy's global generator."""

    def reward(self, reward):
        return np.random.rand() if reward == 3 else reward


class OnlyInRankOne(gymnasium.Wrapper):
    def step(self, action):
        *outcome, info = self.env.step(action)
        return *outcome, info | ({"cost": 1.0} if world.current().rank else {})


class Saboteur(Logger):
    """Sends a signal to its own process at the first row from `step` on."""

    def __init__(self, run, *, step: int, signal: str = "SIGTERM"):
        super().__init__(run)
        self.step, self.signal = step, signal

    def log(self, row):
        if row["step"] >= self.step:
            os.kill(os.getpid(), signal.Signals[self.signal])


class Brake(Logger):
    """Slows a run to a crawl until the file `until` exists."""

    def __init__(self, run, *, until: str):
        super().__init__(run)
        self.until = Path(until)

    def log(self, row):
        if not self.until.exists():
            time.sleep(0.5)


class Broken(Logger):
    def log(self, row):
        raise ConnectionError("the server is gone")


class Hazard(Hook):
    """At a step for which there is a file of that number, it does once what the file says: `wait` for a checkpoint to
    come due, `hold` until the file is gone, `raise`, or send a signal to every process of the run, as SLURM does.
    With several ranks, the file's name is STEP.RANK."""

    def __call__(self, step, buffer):
        ranks = self.context.world
        file = Path(str(self.context.clock.step) + f".{ranks.rank}" * (ranks.size > 1))
        event = file.read_text() if file.exists() else ""
        while event == "hold" and file.exists():
            time.sleep(0.05)
        file.unlink(missing_ok=True)
        time.sleep(0.5 * (event == "wait"))
        if event == "raise":
            raise ZeroDivisionError
        if event.startswith("SIG"):
            for process in [*psutil.Process().children(recursive=True), psutil.Process()]:
                process.send_signal(signal.Signals[event])
            time.sleep(0.5)


class Chatty(Hook):
    def on_row(self, row):
        import wandb

        wandb.log({"chatter": 1})
        self.log_histogram("spread", [1, 2])
