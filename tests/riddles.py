"""Small envs and parts, each with a known right answer that is easy to get wrong."""

import io
import itertools

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete

from longrein import agents
from longrein.hooks import Hook
from longrein.reward_signals import RewardSignal

F = np.float32


def riddle(name, **kwargs):
    return ["env=gym", f"env.id=riddles:{name}", *(f"env.kwargs.{key}={value}" for key, value in kwargs.items())]


SMALL = ["tuned=null", "device=cpu", "agent.hidden=[16]", "eval.every=0", "eval.episodes=2"]
PPO = [*SMALL, "env.num_envs=1", "buffer.length=32", "agent.batch_size=32", "agent.epochs=1", "steps=32"]


class Steady(gymnasium.Env):
    """Pays `pay` at each step, and never ends."""

    observation_space, action_space = Box(-1, 1, (1,)), Discrete(2)

    def __init__(self, pay=1.0):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return F([0]), {}

    def step(self, action):
        return F([0]), self.pay, False, False, {}


class Guarded(Steady):
    """It needs the right token or password."""

    def __init__(self, token=None, password=None, url=None, fails=False):
        super().__init__()
        self.given, self.fails = str(token or password or url), fails
        assert "hunter2-xyz" in self.given

    def step(self, action):
        if self.fails:
            raise ConnectionError(f"{self.given} was rejected")
        return *super().step(action)[:2], True, False, {}


class Keeper(Hook):
    def __init__(self, context, *, token: str):
        super().__init__(context)
        self.token = token

    def observation(self, observation):
        assert self.token == "hunter2-xyz"
        return observation


class Painter(Hook):
    def on_row(self, row):
        self.log_histogram("spread", [1, 2])


class Days(Steady):
    """Takes the next of its days at each reset. Day d pays 10 d."""

    def __init__(self, days=5):
        self.days, self.day = days, -1

    def reset(self, *, seed=None, options=None):
        self.day = (self.day + 1) % self.days
        return F([self.day / self.days]), {}

    def step(self, action):
        return F([0]), 10.0 * self.day, True, False, {}


class Lottery(Steady):
    """One step, which pays by chance and whatever is done."""

    def step(self, action):
        return F([0]), float(self.np_random.normal()), True, False, {}


class Staggered:
    """Batched. Its episodes last 50 steps, but a full reset sets their clocks at random."""

    single_observation_space, single_action_space = Steady.observation_space, Steady.action_space

    def __init__(self, num_envs):
        self.num_envs, self.metadata = num_envs, {}

    def reset(self, *, seed=None, options=None):
        self.time = np.random.default_rng(seed).integers(50, size=self.num_envs)
        return np.zeros((self.num_envs, 1), F), {}

    def step(self, actions):
        self.time = (self.time + 1) % 50
        shown, cut = np.zeros((self.num_envs, 1), F), self.time == 0
        return shown, np.ones(self.num_envs), cut & False, cut, {"final_obs": shown}

    def close(self):
        pass


class Level:
    def __init__(self):
        self.history = {"episodes": []}


class Curriculum(Lottery):
    """Counts its episodes where no observation or reward shows it yet."""

    episodes = 0

    def __init__(self, where):
        self.where, self.history, self.level, self.array = where, [], Level(), np.zeros(2)
        self.levels = {"cycle": itertools.cycle(range(999)), "generator": (level for level in itertools.count())}
        ring = [Level() for _ in range(2000)]  # None of the following may get in the way.
        for level, following in zip(ring, [*ring[1:], self.level], strict=True):
            level.history["next"], self.level.history["next"] = following, ring[0]
        self.log, self.weights = io.TextIOWrapper(io.BytesIO()), torch.zeros(2, dtype=torch.bfloat16)
        self.tree = {"children": [], "names": {"a", "b", ("c", 1)}}
        self.tree["children"].append({"parent": self.tree})

    def reset(self, **arguments):
        if self.where == "array":
            self.array += 1
        elif self.where in ("cycle", "generator"):
            next(self.levels[self.where])
        elif self.where == "class":
            Curriculum.episodes += 1
        elif self.where != "nowhere":
            (self.history if self.where == "list" else self.level.history["episodes"]).append(1)
        return super().reset(**arguments)


class Seedless(Steady):
    def reset(self):
        return F([0]), {}


class Counting(RewardSignal):
    """Pays the number of the batch."""

    def __init__(self, context, **shared):
        super().__init__(context, **shared)
        self.batches = 0

    def reward(self, batch):
        self.batches += 1
        return torch.full_like(batch.reward, self.batches)


class Rail(gymnasium.Env):
    """Five cells and a goal, with `compute_reward` alone. With `cliff`, walking off the left end is a crash."""

    observation_space = Dict({key: Box(-1, 4, (1,)) for key in ("achieved_goal", "desired_goal")})
    action_space = Discrete(2)

    def __init__(self, stay=1, dense=False, cliff=False, bonus=0, pit=None):
        self.stay, self.dense, self.cliff, self.bonus, self.pit = stay, dense, cliff, bonus, pit

    def show(self):
        return {"achieved_goal": F([self.at]), "desired_goal": F([self.goal])}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.at, self.goal), self.visits = self.np_random.choice(5, 2, replace=False), 0
        return self.show(), {}

    def step(self, action):
        self.at = min(4, max(-self.cliff, self.at + 2 * int(action) - 1))
        self.visits += self.at == self.goal
        reward = float(self.compute_reward(*self.show().values(), {})) + self.bonus
        return self.show(), reward, bool(self.visits == self.stay or self.at < 0), False, {}

    def compute_reward(self, achieved, desired, info):
        earned = -np.abs(achieved - desired).sum(-1) if self.dense else (achieved == desired).all(-1).astype(float)
        return np.where(achieved[..., 0] == self.pit, -10.0, earned)  # whatever the goal


def rails(num_envs):
    return gymnasium.vector.SyncVectorEnv([Rail] * num_envs)


class Gate(Steady):
    """Its info allows actions 0, 1 and 2 of four. It pays the action."""

    action_space = Discrete(4)

    def __init__(self, method=None):
        if method:
            self.action_masks = lambda: method

    def reset(self, **arguments):
        return F([0]), {"action_mask": [1, 1, 1, 0]}

    def step(self, action):
        return F([0]), float(action), False, False, {"action_mask": [1, 1, 1, 0]}


class Rule(gymnasium.Wrapper):
    def __init__(self, env, mask):
        super().__init__(env)
        self.mask = mask

    def action_masks(self):
        return self.mask


class NeverZero(gymnasium.Wrapper):
    """Edits the mask in the info."""

    def reset(self, **arguments):
        return self.env.reset(**arguments)[0], {"action_mask": [0, 1, 1, 1]}

    def step(self, action):
        return *self.env.step(action)[:4], {"action_mask": [0, 1, 1, 1]}


class Fewer(gymnasium.Wrapper):
    """Takes the last action away, and gives a mask for the others."""

    def __init__(self, env):
        super().__init__(env)
        self.action_space = Discrete(3)
        self.action_masks = np.array([0, 1, 1])  # an attribute, and not the method

    def reset(self, **arguments):
        return self.env.reset(**arguments)[0], {"action_mask": self.action_masks}

    def step(self, action):
        return *self.env.step(action)[:4], {"action_mask": self.action_masks}


class Reversed(gymnasium.ActionWrapper):
    def action(self, action):
        return 3 - action


class AsInt(gymnasium.ActionWrapper):
    def action(self, action):
        return int(action)


def gates(num_envs):
    return gymnasium.vector.SyncVectorEnv([lambda: Rule(Gate(), [0, 1, 0, 1])] * num_envs)


class Shop(Steady):
    def __init__(self, keys, flat):
        self.action_space = Dict([(key, Discrete({"machine": 2, "job": 3}[key])) for key in keys])
        self.masks, self.flat = {key: {"machine": [1, 0], "job": [0, 1, 1]}[key] for key in keys}, flat

    def action_masks(self):
        return np.concatenate([*self.masks.values()]) if self.flat else self.masks

    def step(self, action):
        assert action["machine"] == 0 and action["job"] != 0
        return F([0]), 0.0, True, False, {}


class Parts(gymnasium.Env):
    """Random observations under some keys, and actions up to `most`. `mass` is the last entry of each part."""

    def __init__(self, keys=("left", "right"), most=None, mass=None):
        self.observation_space = Dict([(key, Box(-9, 9, (2,))) for key in keys])
        self.action_space, self.mass = Discrete(3) if most is None else Box(-most, most, (1,)), mass

    def show(self):
        shown = {key: F(self.np_random.uniform(0, 1, 2)) for key in sorted(self.observation_space)}
        return {key: part if self.mass is None else F([part[0], self.mass]) for key, part in shown.items()}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.show(), {}

    def step(self, action):
        return self.show(), 2 * float(np.sum(action)) + 1, self.np_random.random() < 0.3, False, {}


class Dials(Lottery):
    def __init__(self, sizes=None, start=0):
        super().__init__()
        self.action_space = gymnasium.spaces.MultiDiscrete(sizes) if sizes else Discrete(3, start=start)


class OwnValues(agents.PPO):
    """Has a network with a known name, which takes two inputs."""

    def __init__(self, context, **options):
        super().__init__(context, **options)
        self.value = torch.nn.Bilinear(2, 2, 1)
