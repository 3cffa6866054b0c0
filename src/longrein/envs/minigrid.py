"""MiniGrid observations in a form that a network can learn from."""

from typing import Any

import gymnasium
import numpy as np

_COUNTS = (11, 6, 3)  # objects, colours and door states


class OneHotView(gymnasium.ObservationWrapper):
    """The agent's view as a `[height, width, 20]` image of one-hot codes. The mission text is dropped.

    The info's `is_success` says whether the step has completed the mission, which is the only way to earn a reward.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        assert isinstance(env.observation_space, gymnasium.spaces.Dict)
        view = env.observation_space["image"].shape or ()
        self.observation_space = gymnasium.spaces.Box(0, 1, (*view[:2], sum(_COUNTS)), np.uint8)
        self._channel = np.repeat(np.arange(len(_COUNTS)), _COUNTS)
        self._code = np.concatenate([np.arange(count) for count in _COUNTS])

    def observation(self, observation: dict[str, Any]) -> np.ndarray:
        return (observation["image"][..., self._channel] == self._code).astype(np.uint8)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, reward, terminated, truncated, {"is_success": terminated and float(reward) > 0} | info
