"""Small PettingZoo envs. Each raises an error at an action that is illegal, or that comes from an absent agent."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import AECEnv, ParallelEnv

NAMES = {
    "one": ["bee_0", "bee_1", "bee_2"],
    "two": ["bee_0", "wasp", "bee_1"],
    "sides": ["red_0", "blue_0", "red_1", "blue_1"],
    "players": ["player_0", "player_1"],
}


class Solo(ParallelEnv):
    """A Gymnasium env with its one agent."""

    metadata, possible_agents = {}, ("only",)

    def __init__(self, id):
        self.inner = gymnasium.make(id)

    def observation_space(self, agent):
        return self.inner.observation_space

    def action_space(self, agent):
        return self.inner.action_space

    def reset(self, seed=None, options=None):
        self.agents = ["only"]
        return tuple({"only": part} for part in self.inner.reset(seed=seed))

    def step(self, actions):
        outcome = self.inner.step(actions["only"])
        self.agents = [] if any(outcome[2:4]) else self.agents
        return tuple({"only": part} for part in outcome)


class _Rules:
    """An agent sees its number, the time and noise, and the wasp sees one more entry. The state is the time.

    Agent n is paid 10 ** n at every step, or with `noisy` something that depends on its action. The episode is cut
    after five steps. With `comings`, the first agent is terminated after two steps, and the last joins after three.
    """

    def __init__(self, names="one", action="discrete", masks=False, comings=False, noisy=False, render_mode=None):
        self.metadata, self.possible_agents, self.render_mode = (
            {"render_modes": ["rgb_array"]},
            NAMES[names],
            render_mode,
        )
        self.is_discrete, self.masks, self.comings, self.noisy = action == "discrete", masks, comings, noisy
        self.state_space, self.rng = Box(0, 99, (1,)), np.random.default_rng(0)

    def observation_space(self, agent):
        return Box(-99, 99, (3 + (agent == "wasp"),))

    def action_space(self, agent):
        return Discrete(3 + (agent == "wasp")) if self.is_discrete else Box(-2, 4, (1 + (agent == "wasp"),))

    def state(self):
        return np.float32([self.time])

    def render(self):
        return np.full((16, 16, 3), 20 * self.time, np.uint8)

    def close(self):
        pass

    def begin(self, seed):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.time, self.agents = 0, self.possible_agents[: -1 if self.comings else None]
        self.draw()

    def draw(self):
        self.noise, self.banned = self.rng.normal(size=2), self.rng.integers(3)

    def observe(self, agent):
        shown = [self.possible_agents.index(agent), self.time, *self.noise]
        return np.float32(shown[: self.observation_space(agent).shape[0]])

    def info(self, agent):
        mask = {"action_mask": (np.arange(3 + (agent == "wasp")) != self.banned).astype(np.int8)} if self.masks else {}
        return mask | {"effort": float(self.time)}

    def pay(self, agent, action):
        assert self.action_space(agent).contains(action) and not (self.masks and action == self.banned), action
        return (
            float(np.sin(np.sum(action) + self.noise[0])) if self.noisy else 10.0 ** self.possible_agents.index(agent)
        )


class Crowd(_Rules, ParallelEnv):
    def reset(self, seed=None, options=None):
        self.begin(seed)
        return {agent: self.observe(agent) for agent in self.agents}, {agent: self.info(agent) for agent in self.agents}

    def step(self, actions):
        assert set(actions) == set(self.agents), actions
        rewards, self.time = {agent: self.pay(agent, action) for agent, action in actions.items()}, self.time + 1
        self.draw()
        shown = self.agents + self.possible_agents[-1:] * (self.comings and self.time == 3)
        terminated = {agent: self.comings and self.time == 2 and agent == shown[0] for agent in shown}
        truncated = dict.fromkeys(shown, self.time == 5)
        self.agents = [agent for agent in shown if not terminated[agent] and not truncated[agent]]
        observations, infos = ({agent: of(agent) for agent in shown} for of in (self.observe, self.info))
        return observations, rewards, terminated, truncated, infos


class Stateless(Crowd):
    state = ParallelEnv.state

    def __init__(self, **options):
        super().__init__(**options)
        del self.state_space


class Turns(_Rules, AECEnv):
    """The agents move in turn, five times in all. The mover is paid, and the next agent loses 0.5. The last mover then
    wins 1,000, which every other agent loses."""

    def reset(self, seed=None, options=None):
        self.begin(seed)
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0.0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.agent_selection, self.infos = self.agents[0], {agent: self.info(agent) for agent in self.agents}

    def step(self, action):
        if self.terminations[mover := self.agent_selection]:
            return self._was_dead_step(action)
        self.time, stake = self.time + 1, 1000 * (self.time == 4 and not self.noisy)
        self.agent_selection = self.agents[self.time % len(self.agents)]
        self.rewards = dict.fromkeys(self.agents, -stake) | {mover: self.pay(mover, action) + stake}
        self.rewards[self.agent_selection] -= 0.5
        self.draw()
        self.terminations = dict.fromkeys(self.agents, self.time == 5)
        self.infos = {agent: self.info(agent) for agent in self.agents}
        return self._accumulate_rewards()


class Relay(ParallelEnv):
    """The speaker sees one of three goals. The listener hears what it said, and both are paid 1 if it then names the
    goal. Guessing earns a third."""

    metadata, possible_agents = {}, ("speaker", "listener")

    def observation_space(self, agent):
        return Discrete(3 + (agent == "listener"))

    def action_space(self, agent):
        return Discrete(3)

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.agents, self.goal, self.has_spoken = list(self.possible_agents), int(self.rng.integers(3)), False
        return {"speaker": self.goal, "listener": 3}, {}

    def step(self, actions):
        is_over, self.has_spoken = self.has_spoken, True
        self.agents = [] if is_over else self.agents
        outcome = float(is_over and actions["listener"] == self.goal), is_over, False, {}
        return {"speaker": self.goal, "listener": actions["speaker"]}, *(dict.fromkeys(actions, x) for x in outcome)


class Sum(ParallelEnv):
    """One step, in which each of two agents sees a number. Both are paid for the sum of
    their actions being near the sum of their numbers, which they get by each giving its own."""

    metadata, possible_agents = {}, ("left", "right")

    def observation_space(self, agent):
        return Box(-1, 1, (1,))

    action_space = observation_space

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        self.shown = {agent: np.float32(self.rng.uniform(-0.8, 0.8, 1)) for agent in self.agents}
        return self.shown, {}

    def step(self, actions):
        self.agents, miss = [], sum(actions[agent][0] - self.shown[agent][0] for agent in actions)
        return self.shown, *(dict.fromkeys(actions, each) for each in (-abs(float(miss)), True, False, {}))


class Higher(ParallelEnv):
    """Two players each name one of three numbers, and the higher wins, or with `sign=-1` the lower."""

    metadata, possible_agents = {}, ("player_0", "player_1")

    def __init__(self, sign=1):
        self.sign = sign

    def observation_space(self, agent):
        return Box(0, 1, (1,))

    def action_space(self, agent):
        return Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, np.ones(1, np.float32)), {}

    def step(self, actions):
        self.agents, lead = [], self.sign * float(np.sign(actions["player_0"] - actions["player_1"]))
        shown, *flags = (dict.fromkeys(actions, each) for each in (np.ones(1, np.float32), True, False, {}))
        return shown, {"player_0": lead, "player_1": -lead}, *flags
