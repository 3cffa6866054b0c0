"""Tiny envs with known answers. They are apart from `probes`, so that an env worker need not import PyTorch."""

import os
import signal
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

ACTIONS = {
    "discrete": lambda: Discrete(3, start=5),
    "continuous": lambda: Box(0, 10, (1,)),
    "multi-discrete": lambda: MultiDiscrete([2, 3]),
    "binary": lambda: MultiBinary(2),
    "matrix": lambda: Box(np.array([[-3.0, 0], [1, -np.inf]]), np.array([[-1, np.inf], [1, np.inf]]), dtype=np.float64),
    "integer": lambda: Box(-2, 5, (2,), np.int32),
}
OBSERVATIONS = {
    "vector": lambda: Box(-1, 1, (3,)),
    "double": lambda: Box(-np.inf, np.inf, (2, 2), np.float64),
    "integer": lambda: Box(-5, 5, (2,), np.int16),
    "scalar": lambda: Box(-1, 1, ()),
    "discrete": lambda: Discrete(4, start=-1),
    "multi-discrete": lambda: MultiDiscrete([2, 3], start=[1, -1]),
    "binary": lambda: MultiBinary(3),
    "image": lambda: Box(0, 255, (8, 8, 3), np.uint8),
    "photo": lambda: Box(0, 255, (84, 84, 3), np.uint8),
    "tuple": lambda: Tuple([Discrete(2), Box(-1, 1, (2,))]),
    "dict": lambda: Dict(view=OBSERVATIONS["image"](), rest=OBSERVATIONS["tuple"]()),
}


class Cue(gymnasium.Env):
    """The first action is scored against a cue, and the second step pays the score. The best return is 1."""

    ANSWERS: ClassVar = {
        "discrete": (5, 7),
        "continuous": ([2.5], [7.5]),
        "multi-discrete": ([0, 2], [1, 0]),
        "binary": ([0, 1], [1, 0]),
    }

    def __init__(self, action="discrete"):
        self.observation_space, self.action_space, self.kind = Box(-3, 1, (3,)), ACTIONS[action](), action

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.score = int(self.np_random.integers(2)), None
        return np.float32([2 * self.cue - 1, 0, 0]), {}

    def step(self, action):
        assert self.action_space.contains(action)
        if self.score is not None:
            return np.zeros(3, np.float32), self.score, True, False, {}
        miss = np.abs(action - np.array(self.ANSWERS[self.kind][self.cue])).sum()
        self.score = 1 - miss**2 / 25 if self.kind == "continuous" else float(miss == 0)
        return np.float32([0, 1, self.score]), 0.0, False, False, {}


class Counter(gymnasium.Env):
    """Shows 0, 1, 2... in one reused array, and pays what it shows next. A fault may strike at one step."""

    def __init__(self, length=3, ending="terminated", action="discrete", fault=None, at=0):
        self.observation_space, self.action_space = Box(0, np.inf, (1,)), ACTIONS[action]()
        self.length, self.ending, self.fault, self.at = length, ending, fault, at
        self.shown, self.steps = np.zeros(1, np.float32), 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown[:] = 0
        return self.shown, {}

    def step(self, action):
        self.shown += 1
        self.steps += bool(self.fault)  # A count over all episodes would make a resume inexact.
        reward, over, fault = float(self.shown[0]), self.shown[0] >= self.length, self.steps == self.at and self.fault
        if fault == "raise":
            raise RuntimeError("the motor burnt out")
        if fault == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        shown = self.shown * np.nan if fault == "observation" else self.shown
        reward = {"reward": np.inf, "huge": 1e38}.get(fault, reward)
        return shown, reward, over and self.ending == "terminated", over and self.ending == "truncated", {"at": reward}


class Steady(Counter):
    """Always shows 1 and pays 1."""

    def reset(self, **arguments):
        return super().reset(**arguments)[0] + 1, {}

    def step(self, action):
        return np.ones(1, np.float32), 1.0, *super().step(action)[2:]


class Noise(gymnasium.Env):
    """Any pair of spaces, with random observations and lengths. Unless `seeded`, it cannot be replayed."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, observation="vector", action="discrete", seeded=True, render_mode=None):
        self.observation_space, self.action_space = OBSERVATIONS[observation](), ACTIONS[action]()
        self.seeded, self.render_mode = seeded, render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed if self.seeded else None)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.left = int(self.np_random.integers(2, 12))
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.left -= 1
        reward = float(np.tanh(np.sum(action) / 5) + self.np_random.normal())
        cut = self.np_random.random() < 0.5
        return self.observation_space.sample(), reward, not self.left and not cut, not self.left and cut, {}

    def render(self):
        return np.full((32, 32, 3), 20 * self.left, np.uint8)


for env in (Cue, Counter, Steady, Noise):
    gymnasium.register(f"{env.__name__}-v0", f"probe_envs:{env.__name__}")
