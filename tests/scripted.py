"""One env whose every step can be worked out from its observation, in each form that Longrein accepts."""

import importlib  # A worker is spared importing PyTorch.

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

SHOWN = Box(0, 1e5, (3,))  # the episode's key, its steps so far, and the last action


def truth(observation, action):
    """The next observation, the reward, and whether the episode is terminated and truncated."""
    key, time, _ = map(int, observation)
    is_over = time + 1 == 1 + key % 5
    return [key, time + 1, action], key + time / 8 + action / 64, is_over and key % 2 == 0, is_over and key % 2 == 1


def legal(observation):
    return np.arange(3) != int(observation[0] + observation[1]) % 3


class Script(gymnasium.Env):
    observation_space, action_space = SHOWN, Discrete(3)

    def __init__(self):
        self.shown = np.zeros(3, np.float32)  # the same array at every step

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown[:] = self.np_random.integers(1000), 0, 0
        return self.shown, {"action_mask": legal(self.shown)}

    def step(self, action):
        self.shown[:], reward, terminated, truncated = truth(self.shown, int(action))
        return self.shown, reward, terminated, truncated, {"action_mask": legal(self.shown)}


class Rows(gymnasium.vector.VectorEnv):
    """A simulator's habits: one output array for all steps, and last observations as a whole batch."""

    single_observation_space, single_action_space = SHOWN, Discrete(3)

    def __init__(self, num_envs, mode, stated=True, tensors=False, ignores_the_mask=False):
        self.num_envs, self.mode, self.tensors, self.ignores_the_mask = num_envs, mode, tensors, ignores_the_mask
        self.metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode(mode)} if stated else {}
        self.observation_space = gymnasium.vector.utils.batch_space(SHOWN, num_envs)
        self.action_space = gymnasium.vector.utils.batch_space(Discrete(3), num_envs)
        self.envs, self.shown = [Script() for _ in range(num_envs)], np.zeros((num_envs, 3), np.float32)

    def given(self, array):
        return importlib.import_module("torch").from_numpy(array) if self.tensors else array

    def look(self):
        self.shown[:] = [env.shown for env in self.envs]
        return self.given(self.shown), {"action_mask": self.given(np.array([*map(legal, self.shown)]))}

    def reset(self, *, seed=None, options=None):
        chosen = options["reset_mask"] if options and not self.ignores_the_mask else np.ones(self.num_envs, bool)
        for row in np.flatnonzero(chosen):
            self.envs[row].reset(seed=None if seed is None else seed + int(row))
        self.ended = np.zeros(self.num_envs, bool)
        return self.look()

    def step(self, actions):
        columns, info = np.zeros((3, self.num_envs)), {}
        for row, env in enumerate(self.envs):
            if self.mode == "NextStep" and self.ended[row]:
                env.reset()
            else:
                columns[:, row] = env.step(actions[row])[1:4]
        self.ended = columns[1:].any(0)
        if self.mode == "SameStep" and self.ended.any():
            info = {"final_obs": self.given(np.array([env.shown for env in self.envs])), "final_info": self.look()[1]}
            for row in np.flatnonzero(self.ended):
                self.envs[row].reset()
        shown, masks = self.look()
        return shown, self.given(columns[0]), *map(self.given, columns[1:] > 0), info | masks


class ByIds(Rows):
    """Resets rows as mjlab does."""

    def reset(self, *, seed=None, options=None, env_ids=None):
        chosen = None if env_ids is None else {"reset_mask": np.isin(np.arange(self.num_envs), env_ids)}
        return super().reset(seed=seed, options=chosen)


def gymnasiums(num_envs, mode):
    return gymnasium.vector.SyncVectorEnv([Script] * num_envs, autoreset_mode=mode)


class Doubled(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return observation * 2


class DoubledRows(gymnasium.vector.VectorObservationWrapper):
    """It works in place, and leaves the info alone."""

    def __init__(self, env):
        gymnasium.vector.VectorWrapper.__init__(self, env)

    def observations(self, observations):
        observations *= 2
        return observations


class Changes(DoubledRows):
    """Shows how each row has changed since the step before."""

    def observations(self, observations):
        changes, self.before = observations - getattr(self, "before", 0), observations.copy()
        return changes


class Halved(gymnasium.vector.VectorWrapper):
    """It works in place, on the entry that is 0 after a reset."""

    def step(self, actions):
        shown, *rest = self.env.step(actions)
        shown[:, 1] /= 2
        return shown, *rest


class Unchanged(gymnasium.vector.VectorWrapper):
    pass


class DoubledByHand(gymnasium.vector.VectorWrapper):
    def __init__(self, env, last_too=True):
        super().__init__(env)
        self.last_too = last_too

    def reset(self, **arguments):
        shown, info = self.env.reset(**arguments)
        return shown * 2, info

    def step(self, actions):
        shown, *columns, info = self.env.step(actions)
        if self.last_too and "final_obs" in info:
            info["final_obs"] = info["final_obs"] * 2
        return shown * 2, *columns, info
