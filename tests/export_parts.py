"""Envs and networks of a user's own, for the tests of exports."""

import os
import signal
from pathlib import Path

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from probes import Noise


class Fated(Noise):
    """If there is a file `fate`, it sends the signal named there to its own process, in its second episode."""

    episodes = 0

    def reset(self, **arguments):
        self.episodes += 1
        return super().reset(**arguments)

    def step(self, action):
        if self.episodes == 2 and Path("fate").exists():
            name = Path("fate").read_text()
            Path("fate").unlink()
            os.kill(os.getpid(), signal.Signals[name])
        return super().step(action)

    def render(self):
        return self.np_random.integers(256, size=(128, 128, 3), dtype=np.uint8)


class Namesakes(gymnasium.Env):
    """The parts of its observation are named like the inputs of an ONNX model, and two of them have the same path."""

    action_space = MultiDiscrete([3, 2])

    def __init__(self):
        parts = {name: Box(-1, 1, (2,), np.float64) for name in ("state", "memory", "observation", "features", "a.b")}
        self.observation_space = Dict(parts | {"reward": Discrete(3, start=-1), "a": Dict(b=Box(-1, 1, (2,)))})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.step(None)[::4]

    def step(self, action):
        mask = np.append(np.arange(3) != self.np_random.integers(3), [True, True])
        return self.observation_space.sample(), self.np_random.normal(), False, False, {"action_mask": mask}


class Boundless(gymnasium.Env):
    """It writes "no bounds" as the largest float32."""

    observation_space, action_space = Box(-np.finfo("f").max, np.finfo("f").max, (8,)), Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(None)[::4]

    def step(self, action):
        return self.np_random.normal(size=8).astype(np.float32), 0.0, True, False, {}


class Encoder(torch.nn.Module):
    def __init__(self, space, how: str):
        super().__init__()
        self.how = how

    def forward(self, x):
        if self.how == "len":
            return x.view(len(x), -1)
        if self.how == "branch":
            return x if x.sum() > 0 else -x
        return x - 100 * x.mean(0)
