"""Envs and a reward signal on which defaults can fail, each with a known answer."""

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

from longrein.reward_signals import RewardSignal


def untuned(name, **kwargs):
    return ["env=gym", f"env.id=untuned:{name}", *(f"env.kwargs.{key}={value}" for key, value in kwargs.items())]


def rescaled(**options):
    arguments = "".join(f",{name}:{value}" for name, value in options.items())
    return f"env.wrappers=[{{_target_:longrein.envs.units.Rescaled{arguments}}}]"


class Sign(gymnasium.Env):
    """Pays `base`, and 1 more for naming the sign that it shows. With `once` that ends the episode."""

    observation_space, action_space = Box(-1, 1, (1,)), Discrete(2)

    def __init__(self, base=0.0, once=True):
        self.base, self.once = base, once

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.draw(), {}

    def step(self, action):
        reward = self.base + float(action == self.sign)
        return self.draw(), reward, self.once, False, {}

    def draw(self):
        self.sign = self.np_random.integers(2)
        return np.float32([2 * self.sign - 1])


class Blind(gymnasium.Env):
    """One step from an observation that never changes. An action of 0.5 pays 0, and any other less."""

    observation_space = Box(0, 1, (1,))

    def __init__(self, bound=1.0):
        self.action_space = Box(-bound, bound, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), -abs(float(action[0]) - 0.5), True, False, {}


def blinds(num_envs):
    return gymnasium.vector.SyncVectorEnv([Blind] * num_envs)


class Path(gymnasium.Env):
    """Four steps to the right end the episode, and pay 1 if that is the `goal`. If not, each other step does."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def __init__(self, goal=True):
        self.goal = goal

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return np.float32([0]), {}

    def step(self, action):
        self.place = max(0, self.place + (1 if action else -1))
        there = self.place == 4
        return np.float32([self.place / 4]), float(there == self.goal), there, False, {}


class ForErrors(RewardSignal):
    """Pays `value` for each wrong answer on `Sign`."""

    def __init__(self, context, *, value: float = 1.0, **shared):
        super().__init__(context, **shared)
        self.value = value

    def reward(self, batch):
        return self.value * torch.ne(batch.action, batch.observation[..., 0] > 0)


def for_errors(**options):
    options = {"_target_": "untuned.ForErrors", **options}
    return [f"+reward_signal.errors.{name}={value}" for name, value in options.items()]
