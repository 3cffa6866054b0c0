"""Costs for `reward_signal=cost`: a speed limit for MuJoCo's runners, and a small task with a known answer."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box


class SpeedCost(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    """Puts a `cost` into each step's info, which is 1 if the info's `x_velocity` is above `speed`, and otherwise 0."""

    def __init__(self, env: gymnasium.Env, speed: float) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self, speed=speed)
        super().__init__(env)
        self._speed = speed

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, reward, terminated, truncated, info | {"cost": float(info["x_velocity"] > self._speed)}


class Hills(gymnasium.Env):
    """A drive of 20 steps, which are flat and uphill in turn. The action is the speed, from 0 to 1.

    The reward is the speed. The info's `cost` is the fuel: the square of the speed, and four times that uphill.

    With a limit of 8 on the fuel, the best speeds are 0.8 and 0.2, which return 10. A steady speed returns 8.
    """

    def __init__(self) -> None:
        self.observation_space = Box(0, 1, (2,), np.float32)  # whether it is uphill, and the share of the drive so far
        self.action_space = Box(0, 1, (1,), np.float32)
        self._time = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._time = 0
        return self._observation(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        speed, drag = float(action[0]), 4 if self._time % 2 else 1
        self._time += 1
        return self._observation(), speed, self._time == 20, False, {"cost": drag * speed**2}

    def _observation(self) -> np.ndarray:
        return np.array([self._time % 2, self._time / 20], np.float32)
