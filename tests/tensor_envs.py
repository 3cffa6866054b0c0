"""Small tensor envs, and hooks and explorations that need NumPy."""

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from longrein.envs import TensorEnv
from longrein.exploration import Gaussian
from longrein.hooks import Hook

ACTIONS = {
    "discrete": Discrete(3, start=1),
    "continuous": Box(-2, 4, (2,)),
    "multi-discrete": MultiDiscrete([2, 3]),
    "mixed": Dict(gear=Discrete(2), push=Box(-1, 1, (2,))),
}


class Drift(TensorEnv):
    """Its state is a dict, its steps are noisy, and its episodes end in both ways."""

    observation_space = Dict(place=Box(-np.inf, np.inf, (2,)), side=Discrete(2), critic=Box(0, 1, (1,)))
    noise_size = 3
    pull = torch.tensor([0.9, -0.8])

    def __init__(self, action="discrete"):
        self.action_space = ACTIONS[action]

    def start(self, noise):
        return {"place": noise[:, :2] - 0.5, "fate": noise[:, 2:]}

    def step(self, state, action, noise):
        parts = action.values() if isinstance(action, dict) else [action]
        push = sum(part.reshape(len(part), -1).sum(1) for part in parts)
        state["place"] = state["place"] * self.pull + 0.1 * push[:, None] + noise[:, :2]
        return state, -state["place"].abs().sum(1), noise[:, 2] < 0.2 * state["fate"][:, 0]

    def observe(self, state):
        return {"place": state["place"], "side": state["place"][:, 0] > 0, "critic": state["fate"]}


class Blink(TensorEnv):
    """It shows a sign only at an episode's start, and the third action earns 1 if it names that sign."""

    observation_space, action_space, noise_size = Box(-1, 1, (1,)), Discrete(2), 1

    def start(self, noise):
        return torch.cat([(noise > 0.5).float(), 0 * noise], 1)

    def step(self, state, action, noise):
        sign, time = state.unbind(1)
        return torch.stack([sign, time + 1], 1), ((time == 2) & (action == sign)).float(), time == 2

    def observe(self, state):
        return (2 * state[:, :1] - 1) * (state[:, 1:] == 0)


class Careless(Blink):
    """It has a random constructor, keeps tensors in a list, and works on its arguments in place."""

    def __init__(self):
        self.weights = [torch.rand(1), torch.nn.Linear(1, 1)]

    def step(self, state, action, noise):
        state, _, terminated = super().step(state, action, noise)
        return state, (self.weights[0] + self.weights[1].bias).expand(len(state)).squeeze(), terminated

    def observe(self, state):
        return state.zero_()[:, :1]


class Wrong(Blink):
    def __init__(self, fault):
        self.fault, self.calls = fault, torch.zeros(50, 50)

    def start(self, noise):
        state = super().start(noise)
        return {"random": state + torch.rand_like(state), "array": state.numpy(), "row": state[0]}.get(
            self.fault, state
        )

    def step(self, state, action, noise):
        state, reward, terminated = super().step(state, action, noise)
        self.calls[25, 25] += self.fault == "counts"
        return {
            "five": (state, reward, terminated, terminated, {}),
            "reward": (state, 1.0, terminated),
            "dtype": (state.double(), reward, terminated),
            "division": (state, reward / (state[:, 1] - 2), terminated),
        }.get(self.fault, (state, reward, terminated))

    def observe(self, state):
        return state if self.fault == "wide" else super().observe(state)


class Watch(Hook):
    def __call__(self, step, buffer):
        assert isinstance(step.reward, np.ndarray)


class Doubled(Gaussian):
    def explore(self, policy, inputs):
        return 2 * super().explore(policy, inputs)


WATCHED = ["+hook.watch._target_=tensor_envs.Watch"]


def tensor_env(name="Drift", limit=7, **kwargs):
    options = [f"env.kwargs.{key}={value}" for key, value in kwargs.items()]
    return ["env=gym", f"env.id=tensor_envs:{name}", f"env.max_episode_steps={limit}", *options]
