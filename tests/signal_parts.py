"""Envs and reward signals for the tests of recording, strengths and costs."""

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

from longrein.hooks import Hook
from longrein.reward_signals import RewardSignal


class Stamped(gymnasium.Env):
    """Shows a number that is new for each episode, and the time. The info's `stamp` tells the same as one number."""

    observation_space, action_space = Box(0, 1e6, (2,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.length, self.time = self.np_random.integers(10_000), self.np_random.integers(1, 9), 0
        return np.float32([self.episode, 0]), {}

    def step(self, action):
        self.time += 1
        ends, info = self.time == self.length, {"stamp": 10 * self.episode + self.time}
        is_cut = self.episode % 2 == 0
        return np.float32([self.episode, self.time]), float(action), ends and not is_cut, ends and is_cut, info


def stamped_batch(num_envs):
    """It spends a step on each reset, and cannot reset single envs."""
    return gymnasium.vector.VectorWrapper(gymnasium.vector.SyncVectorEnv([Stamped] * num_envs))


class Stamps(RewardSignal):
    """Records the info's stamp and the episode that each env was last seen to begin, and checks both in each batch."""

    def __init__(self, context, **shared):
        super().__init__(context, **shared)
        self.episodes, self.checked = np.zeros(context.num_envs), 0

    def record(self, step):
        self.episodes = np.where(step.time == 0, step.observation[:, 0], self.episodes)
        return np.stack([[info["stamp"] for info in step.info], self.episodes], 1)

    def reward(self, batch):
        (episode, time), (stamp, begun) = batch.next_observation.unbind(-1), self.recorded(batch).unbind(-1)
        assert torch.equal(stamp, 10 * episode + time) and torch.equal(begun, episode)
        self.checked += int(batch.mask.sum())
        return stamp % 3


class Scripted(RewardSignal):
    """Records the values of `script` in turn, and then the last for ever."""

    script = ()

    def __init__(self, context, **shared):
        super().__init__(context, **shared)
        self.calls = 0

    def record(self, step):
        self.calls += 1
        return self.script[min(self.calls, len(self.script)) - 1]

    def reward(self, batch):
        return batch.reward


class Levers(gymnasium.Env):
    """One step with a choice of three levers. The first pays 1 as reward, and each other pays 1 in the info."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        info = {"second": float(action == 1)} | ({"third": 1.0} if action == 2 else {})
        return np.ones(1, np.float32), float(action == 0), True, False, info


class TwoFuels(gymnasium.Env):
    """Ten steps that pay the sum of two speeds. Each speed burns its square of a fuel of its own."""

    observation_space, action_space = Box(0, 1, (1,)), Box(0, 1, (2,))

    def __init__(self, reward_unit=1.0, fuel_unit=1.0):
        self.reward_unit, self.fuel_unit = reward_unit, fuel_unit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        info = dict(zip(("petrol", "diesel"), self.fuel_unit * np.square(action, dtype=float), strict=True))
        return np.float32([self.time / 10]), self.reward_unit * float(action.sum()), self.time == 10, False, info


class Assigning(Hook):
    """Assigns a strength to a signal at the first step from `at` on."""

    def __init__(self, context, *, signal: str, strength: float | str, at: int = 0):
        super().__init__(context)
        self.signal, self.strength, self.at, self.is_done = signal, strength, at, False

    def __call__(self, step, buffer):
        if not self.is_done and self.context.clock.step >= self.at:
            self.experiment.signals.by_name[self.signal].strength, self.is_done = self.strength, True


class AddingACost(Hook):
    def __call__(self, step, buffer):
        for info in step.info:
            info["cost"] = 1.0


def on(name, **kwargs):
    return ["env=gym", f"env.id=signal_parts:{name}", *(f"env.kwargs.{key}={value}" for key, value in kwargs.items())]


def signal(name, target, **options):
    """The overrides that add a signal which has no config file."""
    target = target if "." in target else f"longrein.reward_signals.{target}"
    return [f"reward_signal.{name}.{key}={value}" for key, value in {"_target_": target, **options}.items()]
