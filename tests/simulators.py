"""Stand-ins for GPU simulators."""

from typing import ClassVar

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete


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


class Rover:
    """Tracks a commanded speed against a wind that only the `critic` group shows. Each step pays up to 1.

    It has the habits of a GPU simulator. It reuses its tensors and its info, writes a log when it resets envs, and may
    start its first episodes midway. `instances` says how many a process may have: `many`, `one_open` or `one_ever`.
    `gusts` adds a part to the reward that no action changes, and that the critic's group foretells.
    """

    made: ClassVar[list[int]] = []  # the number of envs of each instance that this process has made
    open = 0
    single_observation_space = Dict(policy=Box(-np.inf, np.inf, (4,)), critic=Box(-np.inf, np.inf, (7,)))
    single_action_space = Box(-np.inf, np.inf, (2,))

    def __init__(
        self, num_envs, instances="many", gives_last=True, staggers=False, length=50, gusts=0.0, max_episode_steps=None
    ):
        if {"many": False, "one_open": Rover.open, "one_ever": Rover.made}[instances]:
            raise RuntimeError("A simulation exists already.")
        Rover.made.append(num_envs)
        Rover.open += 1
        self.num_envs, self.metadata, self.info, self.generator = num_envs, {}, {}, torch.Generator()
        self.gives_last, self.staggers, self.length, self.gusts = (
            gives_last,
            staggers,
            max_episode_steps or length,
            gusts,
        )
        self.values = torch.zeros(num_envs, 7)
        self.speed, self.command, self.wind, self.luck = self.values.split([2, 2, 2, 1], 1)
        self.time, self.tracked = torch.zeros(2, num_envs)

    def reset(self, *, seed=None, options=None):
        self.generator.manual_seed(seed)
        self.info = {}
        self.restart(torch.arange(self.num_envs))
        if self.staggers:
            self.time[:] = torch.randint(self.length, (self.num_envs,), generator=self.generator)
        return self.show(), self.info

    def step(self, action):
        self.speed.lerp_(action / 2 + self.wind, 0.5)
        tracking = torch.exp(-4 * (self.speed - self.command).square().sum(1))
        reward = tracking + self.gusts * self.luck[:, 0]
        self.time += 1
        self.tracked += tracking
        fell, timed_out = self.speed.abs().amax(1) > 3, self.time >= self.length
        self.info |= {"time_outs": timed_out, "tracking": tracking}
        if len(rows := (fell | timed_out).nonzero()[:, 0]):
            if self.gives_last:
                self.info["final_obs"] = {key: part.clone() for key, part in self.show().items()}
            self.restart(rows)
        return self.show(), reward, fell, timed_out, self.info

    def show(self):
        return {"policy": self.values[:, :4], "critic": self.values}

    def restart(self, rows):
        self.info["log"] = {"Episode_Reward/tracking": self.tracked[rows].mean()}
        drawn = 2 * torch.rand(len(rows), 7, generator=self.generator) - 1
        self.values[rows] = drawn * torch.tensor([0, 0, 1, 1, 0.2, 0.2, 1])
        self.time[rows] = self.tracked[rows] = 0

    def close(self, **options):
        Rover.open -= 1


class HarderEachTime(Rover):
    """Its commands grow with each full reset, and it cannot save that."""

    level = 0

    def reset(self, *, seed=None, options=None):
        observation, info = super().reset(seed=seed)
        self.level += 1
        self.command.mul_(self.level)
        return observation, info


class PaysMoreEachTime(Rover, gymnasium.vector.VectorEnv):
    """Each step pays more than the one before, which no observation shows. It saves its state."""

    steps = 0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.steps += 1
        return observation, 0 * reward + self.steps, *rest

    def state_dict(self):
        return {"tensors": [self.values, self.time, self.tracked, self.generator.get_state()], "steps": self.steps}

    def load_state_dict(self, state):
        self.values[:], self.time[:], self.tracked[:], generator = state["tensors"]
        self.generator.set_state(generator)
        self.steps = state["steps"]


class Unsaved(gymnasium.vector.VectorWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.scale = torch.ones(2)


class OnUnevenGround(Rover):
    """Its constructor draws from PyTorch's global generator, as do its steps."""

    def __init__(self, num_envs, **options):
        super().__init__(num_envs, **options)
        self.slope = torch.rand(num_envs)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + self.slope + torch.rand(()), *rest


class Faulty(Rover):
    def __init__(self, num_envs, fault):
        super().__init__(num_envs)
        self.fault = fault

    def step(self, action):
        observation, reward, *rest = super().step(action)
        if self.time[1] == 3 and self.fault == "shape":
            observation["policy"] = observation["critic"]
        elif self.time[1] == 3:
            (reward if self.fault == "reward" else self.speed)[1] = torch.nan
        return observation, reward, *rest


class Idle:
    """It makes its tensors on any device without reading one, and ends its episodes after three steps."""

    single_observation_space, single_action_space = Rover.single_observation_space, Rover.single_action_space

    def __init__(self, num_envs):
        self.num_envs, self.metadata, self.steps = num_envs, {}, 0

    def reset(self, *, seed=None, options=None):
        return self.show(torch.zeros(self.num_envs, 2)), {}

    def step(self, action):
        self.steps += 1
        ends = torch.full_like(action[:, 0], self.steps % 3 == 0, dtype=torch.bool)
        info = {"final_obs": self.show(action), "log": {"effort": action.mean()}, "success": ends}
        return self.show(action), action.sum(1), ends & False, ends, info

    def show(self, action):
        return {"policy": action.repeat(1, 2), "critic": action.repeat(1, 4)[:, :7]}

    def close(self):
        pass


def simulator(name="Rover", **kwargs):
    """For `small` settings, which a preset would change."""
    options = [f"env.kwargs.{key}={value}" for key, value in kwargs.items()]
    return ["env=gym", "env.batched=true", f"env.id=simulators:{name}", *options]
