"""A wrapper that puts an env in other units, for testing that a method does not depend on them."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box


class Rescaled(gymnasium.ObservationWrapper, gymnasium.utils.RecordConstructorArgs):
    """Turns a Box observation into `observation * scale + shift` in float64, and multiplies the reward by a scale."""

    def __init__(self, env: gymnasium.Env, scale: float = 1.0, shift: float = 0.0, reward_scale: float = 1.0) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self, scale=scale, shift=shift, reward_scale=reward_scale)
        super().__init__(env)
        self._scale, self._shift, self._reward_scale = scale, shift, reward_scale
        self.observation_space = Box(-np.inf, np.inf, env.observation_space.shape, np.float64)

    def observation(self, observation: Any) -> np.ndarray:
        return np.asarray(observation, np.float64) * self._scale + self._shift

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, float(reward) * self._reward_scale, terminated, truncated, info
