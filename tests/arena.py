"""One small env with any kind of observation, action and mask, in every form that an env can take.

Worker processes import this module, so it does not import PyTorch until it needs to.
"""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple, flatten

OBSERVATIONS = {
    "vector": lambda: Box(-1, 1, (3,)),
    "discrete": lambda: Discrete(4, start=-1),
    "image": lambda: Box(0, 255, (5, 5, 3), np.uint8),
    "nested": lambda: Dict(double=Box(-1, 1, (2,), np.float64), rest=Tuple([Discrete(2), MultiBinary(2)])),
    "goal": lambda: Dict(observation=Box(-1, 1, (2,)), achieved_goal=Box(0, 7, (1,)), desired_goal=Box(0, 7, (1,))),
}
ACTIONS = {
    "discrete": lambda: Discrete(3, start=5),
    "nested discrete": lambda: Dict(choice=Discrete(3)),
    "multi-discrete": lambda: MultiDiscrete([2, 3]),
    "continuous": lambda: Box(-2, 4, (2,)),
    "nested continuous": lambda: Tuple([Box(0, 4, (1, 1)), Box(-3, -2, (1,), np.float64)]),
    "mixed": lambda: Dict(choice=Discrete(3), force=Box(0, 4, (1,))),
}


class Arena(gymnasium.Env):
    """Shows random observations, and pays a noisy reward that depends on the action. An episode lasts at most seven
    steps, and may end in either way. An action that is outside the space or masked raises an error."""

    def __init__(self, observation="vector", action="discrete", mask="none"):
        self.has_goals, self.action_kind, self.mask = observation == "goal", action, mask
        self.shown, self.action_space = OBSERVATIONS[observation](), ACTIONS[action]()
        self.choices = 5 if action == "multi-discrete" else 3
        self.observation_space = self.shown
        if mask == "observation":
            parts = self.shown.spaces if self.has_goals else {"shown": self.shown}
            self.observation_space = Dict({**parts, "action_mask": MultiBinary(self.choices)})
        if mask == "method":
            self.action_masks = lambda: self.legal.copy()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left, self.goal = self.np_random.integers(2, 8, 2).tolist()
        self.place = 0
        return self.show()

    def step(self, action):
        assert self.action_space.contains(action), action
        numbers = flatten(self.action_space, action)  # A choice becomes one-hot.
        assert self.mask == "none" or self.legal[numbers[: self.choices] > 0].all(), "an illegal action"
        effect = float(np.sin(numbers @ np.arange(1, len(numbers) + 1)))
        self.left, self.place = self.left - 1, self.place + (effect > -0.5)
        if self.has_goals:
            goals = np.float32([self.place]), np.float32([self.goal]), {}
            reward, terminated = float(self.compute_reward(*goals)), bool(self.compute_terminated(*goals))
        else:
            reward, terminated = effect + self.np_random.normal(), self.left == 0 and self.goal % 2 == 0
        observation, info = self.show()
        return observation, reward, terminated, self.left == 0 and not terminated, info | {"effort": abs(effect)}

    def show(self):
        self.shown.seed(int(self.np_random.integers(2**31)))
        observation = self.shown.sample()
        if self.has_goals:
            observation |= {"achieved_goal": np.float32([self.place]), "desired_goal": np.float32([self.goal])}
        self.legal = np.arange(self.choices) != self.np_random.integers(self.choices)
        mask = {"action_mask": self.legal.astype(np.int8)}
        if self.mask == "observation":
            observation = (observation if self.has_goals else {"shown": observation}) | mask
        return observation, mask if self.mask == "info" else {}

    def compute_reward(self, achieved, desired, info):
        return self.compute_terminated(achieved, desired, info) - 1.0

    def compute_terminated(self, achieved, desired, info):
        return np.all(achieved == desired, axis=-1)


class SavedArena(Arena):
    """It is restored by its own methods, and not by a replay."""

    def state_dict(self):
        return {name: getattr(self, name) for name in ("left", "goal", "place", "legal", "np_random")}

    def load_state_dict(self, state):
        for name, value in state.items():
            setattr(self, name, value)


def unwrapped(num_envs, mode="NextStep", **options):
    """Gymnasium's own vector env, which can reset single envs whatever its mode."""
    return gymnasium.vector.SyncVectorEnv([lambda: Arena(**options)] * num_envs, autoreset_mode=mode)


def wrapped(num_envs, **options):
    """Behind a wrapper, a vector env is held to the mode that it states."""
    return gymnasium.vector.VectorWrapper(unwrapped(num_envs, **options))


class Tensors(gymnasium.vector.VectorWrapper):
    """Takes and gives tensors, and resets in the same step, as GPU simulators do."""

    def __init__(self, num_envs, **options):
        super().__init__(unwrapped(num_envs, "SameStep", **options))

    def reset(self, **arguments):
        observation, info = super().reset(**arguments)
        return as_tensors(observation), info

    def step(self, actions):
        from longrein.core import tree

        *results, info = super().step(tree.apply(lambda tensor: tensor.numpy(), actions))
        return *map(as_tensors, results), info


def as_tensors(arrays):
    import torch

    from longrein.core import tree

    return tree.apply(torch.as_tensor, arrays)
