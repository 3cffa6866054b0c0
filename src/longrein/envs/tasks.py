"""Small tasks for memory and for goals, and a wrapper that makes a memory task of any env by hiding some entries."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

from longrein.core.spaces import ACHIEVED, DESIRED


class Keep(gymnasium.ObservationWrapper):
    """Keeps only these entries of a vector observation."""

    def __init__(self, env: gymnasium.Env, entries: Sequence[int]) -> None:
        super().__init__(env)
        space: Any = env.observation_space
        self._entries = list(entries)
        self.observation_space = Box(space.low[self._entries], space.high[self._entries], dtype=space.dtype)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation[self._entries]


class Corridor(gymnasium.Env):
    """A memory task: a cue of -1 or 1, then `length` blank steps, then a turn, which pays 1 if it is towards the cue.

    The actions are left (-1), ahead (0) and right (1), or with `continuous` any number between. With `masked`, the
    info's mask allows only turning at the turn, and only going ahead elsewhere.
    """

    def __init__(self, length: int = 10, continuous: bool = False, masked: bool = False) -> None:
        self.observation_space = Box(-1, 1, (2,))
        self.action_space = Box(-1, 1, ()) if continuous else Discrete(3, start=-1)
        self._turn, self._masked = length + 1, masked

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        self._cue, self._time = int(self.np_random.choice([-1, 1])), 0
        return np.array([self._cue, 0], np.float32), self._info()

    def step(self, action: Any) -> Any:
        ended, self._time = self._time == self._turn, self._time + 1
        solved = bool(ended and action * self._cue > 0)
        observation = np.array([0, self._time == self._turn], np.float32)
        return observation, float(solved), ended, False, self._info() | {"is_success": solved}

    def _info(self) -> dict[str, Any]:
        turning = self._time == self._turn
        return {"action_mask": np.array([turning, not turning, turning])} if self._masked else {}


class BitFlipping(gymnasium.Env):
    """A goal task in which each action flips one bit (Andrychowicz et al., 2017). Each of up to `bits` steps costs 1,
    until all bits equal the goal's."""

    def __init__(self, bits: int = 20) -> None:
        self.observation_space = Dict({key: MultiBinary(bits) for key in (ACHIEVED, DESIRED)})
        self.action_space, self._bits = Discrete(bits), bits

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        self._state = self._goal = self.np_random.integers(2, size=self._bits, dtype=np.int8)
        while np.array_equal(self._state, self._goal):
            self._goal = self.np_random.integers(2, size=self._bits, dtype=np.int8)
        self._steps = 0
        return self._observation(), {}

    def step(self, action: int) -> Any:
        self._state[action] ^= 1
        self._steps += 1
        solved = bool(self.compute_terminated(self._state, self._goal, {}))
        cut = self._steps == self._bits and not solved
        return self._observation(), solved - 1.0, solved, cut, {"is_success": solved}

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray, info: Any) -> np.ndarray:
        return self.compute_terminated(achieved, desired, info) - 1.0

    def compute_terminated(self, achieved: np.ndarray, desired: np.ndarray, info: Any) -> np.ndarray:
        return (achieved == desired).all(-1)

    def _observation(self) -> dict[str, np.ndarray]:
        return {ACHIEVED: self._state.copy(), DESIRED: self._goal.copy()}
