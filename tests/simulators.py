"""Stand-ins for GPU simulators."""

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete


class Clocks:
    """Env n shows its episode's time, and resets in the same step after n + 2 steps. It gives no last observation.

    Its info is one dict that it reuses. The log has the length of the episodes that ended last, and the steps so far.
    """

    single_observation_space, single_action_space = Box(0, np.inf, (1,)), Discrete(2)

    def __init__(self, num_envs, states_its_mode=False, terminates=False):
        self.num_envs, self.terminates = num_envs, terminates
        self.metadata = {"autoreset_mode": "SameStep"} if states_its_mode else {}

    def reset(self, *, seed=None, options=None):
        self.time, self.steps = torch.zeros(self.num_envs), 0
        self.info = {"log": {"Episode/length": torch.tensor(0.0), "name": "clocks"}}
        return self.time[:, None], self.info

    def step(self, action):
        self.time += 1
        self.steps += 1
        ends = self.time == torch.arange(self.num_envs) + 2
        self.info["log"]["steps"] = self.steps
        if ends.any():
            self.info["log"]["Episode/length"] = self.time[ends].mean()
        self.time[ends] = 0
        return self.time[:, None], action.float(), ends & self.terminates, ends & (not self.terminates), self.info

    def close(self):
        pass


class ClocksResetLater(Clocks):
    """It resets when it is asked to, or else in the next step, and only then writes the episodes' length."""

    def __init__(self, num_envs, mode):
        super().__init__(num_envs)
        self.metadata = {"autoreset_mode": mode}

    def reset(self, *, seed=None, options=None, env_ids=None):
        if env_ids is None:
            return super().reset()
        self.info["log"]["Episode/length"], self.time[env_ids] = self.time[env_ids].mean(), 0
        return self.time[:, None], self.info

    def step(self, action):
        lengths = torch.arange(self.num_envs) + 2
        have_ended = self.time == lengths
        self.time += ~have_ended
        if have_ended.any():
            self.reset(env_ids=have_ended)
        return self.time[:, None], action.float(), self.time == lengths, self.time < 0, self.info


class Branching(torch.nn.Module):
    def __init__(self, space):
        super().__init__()

    def forward(self, x):
        return x.clamp(-1, 1) if x.abs().max() > 50 else x
