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
