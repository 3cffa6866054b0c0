"""A researcher's own envs: some with a known answer, and some with a fault."""

import fcntl
import multiprocessing
import os
import subprocess
import time
from collections import deque
from pathlib import Path
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector import AutoresetMode, VectorEnv


class Quiz(gymnasium.Env):
    """Ten questions, and a point for naming the bit shown. Chance is 5."""

    observation_space = Box(-1, 1, (1,), np.float32)

    def __init__(self):
        self.action_space = Discrete(2)

    def draw(self):
        return int(self.np_random.integers(2))

    def show(self):
        return np.array([2 * self.bit - 1], np.float32)

    def pay(self, action):
        return float(action == self.bit)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.bit = 0, self.draw()
        return self.show(), {}

    def step(self, action):
        reward = self.pay(action)
        self.time, self.bit = self.time + 1, self.draw()
        return self.show(), reward, self.time == 10, False, {}


class Misfit(Quiz):
    """The third observation after a reset does not fit the space."""

    HOW: ClassVar = {
        "rounded": (Box(0, 1, (2,), np.uint8), np.array([0.9, 0])),
        "wrapped": (Box(0, 255, (2,), np.uint8), np.array([256, 0])),
        "short": (Box(0, 1, (2,), np.float32), np.ones(1, np.float32)),
        "beyond": (MultiDiscrete([3, 3]), np.array([3, 0])),
        "whole": (Box(0, 5, (2,), np.int64), np.array([6, 0])),
        "choice": (Discrete(2), -1),
        "text": (Box(0, 1, (), np.float32), "0.5"),
        "none": (Box(0, 1, (), np.float32), None),
        "part": (Dict(a=Discrete(2), b=Box(0, 1, (2,))), {"a": 0, "b": [0.0]}),
        "lacking": (Dict(a=Discrete(2), b=Discrete(2)), {"a": 0}),
        "float": (Box(0, 1, (2,), np.float32), np.float32([0, 7])),
    }

    def __init__(self, how):
        super().__init__()
        self.observation_space, self.third = self.HOW[how]

    def show(self):
        return self.third if self.time == 3 else self.observation_space.sample()


class Returns(Quiz):
    def __init__(self, what):
        super().__init__()
        self.what = what
        self.observation_space = {"no parts": Dict(), "no entries": Box(0, 1, (0,))}.get(what, self.observation_space)
        assert what != "assertion"

    def reset(self, **arguments):
        return super().reset(**arguments)[slice(None) if self.what != "old reset" else 0]

    def step(self, action):
        shown, reward, over, cut, info = super().step(action)
        reward = {"array": np.array([reward]), "no reward": None, "two rewards": np.ones(2)}.get(self.what, reward)
        return (shown, reward, over, info) if self.what == "old step" else (shown, reward, np.array([over]), cut, info)


class SpaceDraw(Quiz):
    def draw(self):
        return int(self.action_space.sample())


class Market(Quiz):
    """Assets by days by columns of prices near 20,000. It is no image."""

    def __init__(self, high=np.inf):
        super().__init__()
        self.observation_space = Box(-high, high, (6, 8, 5), np.float32)

    def show(self):
        prices = self.np_random.normal(20_000, 10, (6, 8, 5))
        prices[0] += 400 * self.bit - 200
        return prices.astype(np.float32)


class Depth(Quiz):
    observation_space = Box(0, 65535, (12, 12, 1), np.uint16)

    def show(self):
        picture = self.np_random.uniform(0.3, 0.5, (12, 12, 1))
        picture[:, 6 * self.bit : 6 * self.bit + 6] += 0.3
        return (picture * 65535).astype(np.uint16)


class Stack(Quiz):
    observation_space = Box(0, 255, (50, 41, 40), np.uint8)

    def show(self):
        return np.zeros((50, 41, 40), np.uint8)


class Vast(Quiz):
    def __init__(self):
        self.action_space = Discrete(10**9)


class OneLicence(Quiz):
    """A simulator of which only one may be open."""

    def __init__(self):
        super().__init__()
        self.lock = Path("licence").open("w")  # noqa: SIM115
        fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def close(self):
        self.lock.close()


class SharedWorld(Quiz):
    """All instances in a process drive one simulator. Every episode is worth 12."""

    observation_space = Box(0, 99, (1,), np.float32)
    clock = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.clock[:] = 0
        return self.clock.copy(), {}

    def step(self, action):
        self.clock += 1
        return self.clock.copy(), 1.0, bool(self.clock[0] >= 12), False, {}


class Curriculum(Quiz):
    """Pays more with every `pace`-th episode."""

    def __init__(self, pace=2):
        super().__init__()
        self.pace, self.episodes = pace, 0

    def reset(self, **arguments):
        self.episodes += 1
        return super().reset(**arguments)

    def pay(self, action):
        return super().pay(action) * (1 + self.episodes // self.pace)


class Saved(Curriculum):
    """It refuses to be replayed."""

    def state_dict(self):
        return {"numbers": deque([self.episodes, self.time, self.bit])}

    def load_state_dict(self, state):
        self.episodes, self.time, self.bit = state["numbers"]


class Rising(gymnasium.RewardWrapper):
    steps = 0

    def reward(self, reward):
        self.steps += 1
        return reward * self.steps / 100

    def state_dict(self):
        return self.steps

    def load_state_dict(self, state):
        self.steps = state


class Opaque(gymnasium.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.counter = iter(range(9))


class Scaled(gymnasium.wrappers.NormalizeReward):
    pass


class Endless(Quiz):
    def step(self, action):
        time.sleep(0.2 * Path("slow").exists())
        return *super().step(action)[:2], False, False, {}


class Simulator(Quiz):
    """Starts or forks a process, and notes both ids. It may then hang or die."""

    def __init__(self, start="spawn", fate=None):
        super().__init__()
        self.fate = fate
        if start == "spawn":
            self.simulator = subprocess.Popen(["sleep", "100"])
        else:
            self.simulator = multiprocessing.get_context("fork").Process(target=time.sleep, args=(100,))
            self.simulator.start()
        with Path("processes").open("a") as file:
            print(os.getpid(), self.simulator.pid, file=file)

    def pay(self, action):
        if self.fate and self.time == 8:
            Path("fated").touch()
            if self.fate == "die":
                os._exit(1)
            time.sleep(0 if Path("mended").exists() else 100)
        return super().pay(action)

    def close(self):
        self.simulator.terminate()


class Doors(gymnasium.Env):
    """Some of four doors are locked, and a higher one pays more. The last observation has none open."""

    def __init__(self, way="info", several=False, stuck=False):
        self.way, self.stuck = way, stuck
        self.action_space = MultiDiscrete([2, 2]) if several else Discrete(4, start=1)
        shown = Box(0, 1, (1,))
        self.observation_space = Dict(shown=shown, action_mask=MultiBinary(4)) if way == "observation" else shown
        if way == "method":
            self.action_masks = lambda: self.open.tolist()

    def show(self, ended):
        self.open = self.np_random.random(4) < 0.4
        self.open[[self.np_random.integers(2), 2 + self.np_random.integers(2)]] = True
        self.open &= not (ended or self.stuck)
        shown, mask = np.float32([self.time / 4]), self.open.astype(np.int8)
        info = {"action_mask": mask} if self.way == "info" else {}
        return {"shown": shown, "action_mask": mask} if self.way == "observation" else shown, info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show(False)

    def step(self, action):
        doors = [action[0], 2 + action[1]] if np.ndim(action) else [action - 1]
        assert self.open[doors].all(), "an illegal action"
        self.time += 1
        over, cut = self.time == 4 and doors[0] % 2 == 0, self.time == 4 and doors[0] % 2 == 1
        shown, info = self.show(self.time == 4)
        return shown, float(sum(doors)), bool(over), bool(cut), info


class Controls(Quiz):
    """Each part of the action must answer the bit shown."""

    ACTIONS: ClassVar = {
        "one": lambda: Dict(a=Discrete(2, start=3)),
        "discrete": lambda: Dict(b=MultiBinary(1), a=Tuple([Discrete(2, start=3)])),
        "continuous": lambda: Tuple([Box(0, 4, (1, 1)), Box(-3, -2, (), np.float64)]),
        "mixed": lambda: Dict(b=Box(0, 4, (1,)), a=Discrete(2, start=3), c=MultiDiscrete([2])),
    }

    def __init__(self, kind):
        self.action_space = self.ACTIONS[kind]()

    def pay(self, action):
        assert self.action_space.contains(action), action
        return 1 - np.mean(self.misses(self.action_space, action))

    def misses(self, space, action):
        if isinstance(space, (Dict, Tuple)):
            keys = space.keys() if isinstance(space, Dict) else range(len(space))
            return [miss for key in keys for miss in self.misses(space[key], action[key])]
        if isinstance(space, Box):
            return [abs(((action - space.low) / (space.high - space.low)).item() - self.bit)]
        return [np.sum(action - getattr(space, "start", 0) != self.bit)]


class Walk(gymnasium.Env):
    """Shows 0, 1, 2... and its row. Row r's episodes last r + 2 steps, and end by a time limit if r is odd."""

    observation_space, action_space = Box(0, 99, (2,)), Discrete(2)

    def __init__(self, row=0):
        self.row = row

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0, self.row]), {"speed": 100}

    def step(self, action):
        self.time += 1
        end = self.time == self.row + 2
        info = {"speed": self.time, "is_success": self.time == 1 or (end and self.row == 1)}
        return (
            np.float32([self.time, self.row]),
            float(self.time),
            end and self.row % 2 == 0,
            end and self.row % 2 == 1,
            info,
        )


def walks(num_envs, mode="NextStep", known=False):
    """Gymnasium's own. Wrapped, it is taken for one that cannot reset single rows."""
    envs = gymnasium.vector.SyncVectorEnv([lambda row=row: Walk(row) for row in range(num_envs)], autoreset_mode=mode)
    return envs if known else gymnasium.vector.VectorWrapper(envs)


def doors(num_envs, mode, **options):
    envs = gymnasium.vector.SyncVectorEnv([lambda: Doors(**options)] * num_envs, autoreset_mode=mode)
    return gymnasium.vector.VectorWrapper(envs)


class TensorWalks(VectorEnv):
    """As GPU simulators are: it states no mode, reuses its tensors, and gives the whole batch's last observation."""

    single_observation_space, single_action_space = Walk.observation_space, Walk.action_space

    def __init__(self, num_envs, final="final_observation", same_step=False):
        import torch

        self.num_envs, self.final, self.shown = num_envs, final, torch.zeros(num_envs, 2)
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP} if same_step else {}
        self.shown[:, 1] = torch.arange(num_envs)

    def reset(self, *, seed=None, options=None):
        self.shown[:, 0] = 0
        return self.shown, {}

    def step(self, actions):
        assert type(actions) is type(self.shown)
        clock, row = self.shown.T
        clock += 1
        reward, end = clock.clone(), clock == row + 2
        info = {"speed": clock.clone(), "success": (clock == 1) | (end & (row == 1))}
        if end.any():
            info = {"speed": clock * ~end, "final_info": info, "_final_info": end, self.final: self.shown.clone()}
            clock[end] = 0
        return self.shown, reward, end & (row % 2 == 0), end & (row % 2 == 1), info


class SavedWalks(TensorWalks):
    def state_dict(self):
        return {"shown": self.shown}

    def load_state_dict(self, state):
        self.shown.copy_(state["shown"])


gymnasium.register("ByClass-v0", Quiz)


class Trail(gymnasium.Env):
    """Achieves (episode, step // 2). It ends at its real goal, by a crash at step 5, or by a limit of 6 steps."""

    def __init__(self, continuous=False, toll=False, one_by_one=False):
        goal = Box(-1, 1e6, (2,))
        self.observation_space = Dict(observation=Box(0, 9, (1,)), achieved_goal=goal, desired_goal=goal)
        self.action_space, self.toll, self.one_by_one = (
            Box(-1, 1, (1,)) if continuous else Discrete(2),
            toll,
            one_by_one,
        )

    def show(self):
        achieved, desired = np.float32([[self.episode, self.time // 2], [self.episode, 2 if self.fate == 0 else -1]])
        return {"observation": np.float32([self.time]), "achieved_goal": achieved, "desired_goal": desired}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.time = int(self.np_random.integers(300_000)), 0
        self.fate = self.episode % 3
        return self.show(), {}

    def step(self, action):
        self.time += 1
        shown, info = self.show(), {"toll": self.time / 8}
        goals = shown["achieved_goal"], shown["desired_goal"], info
        ended = bool(self.compute_terminated(*goals)) or (self.fate, self.time) == (1, 5)
        return shown, float(self.compute_reward(*goals)), ended, self.time == 6, info

    def compute_reward(self, achieved, desired, info):
        return self.compute_terminated(achieved, desired, info) - (info["toll"] if self.toll else 0.0)

    def compute_terminated(self, achieved, desired, info):
        return np.all(achieved == desired, axis=None if self.one_by_one else -1)
