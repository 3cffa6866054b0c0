"""Random experience in an env's spaces, for trying an experiment without touching its env or its data."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from longrein.assembly.components import make_env, training_seed
from longrein.core import tree
from longrein.core.actions import choices
from longrein.core.groups import MASKS, OBSERVATIONS, STATE
from longrein.core.spaces import ACHIEVED, DESIRED, MASK, Spaces
from longrein.core.tree import Tree
from longrein.datasets import Dataset, Episode
from longrein.envs import GymEnv
from longrein.envs.joint import Joint
from longrein.envs.masks import Masked
from longrein.envs.multi_agent import MultiAgentEnv

_LENGTHS = (3, 7, 5)  # episode lengths; episodes are terminated and truncated in turn


def observations(layout: Tree, count: int, rng: np.random.Generator) -> Tree:
    """Return a batch of random observations, near 0 where the space allows that."""

    def draw(space: Any) -> np.ndarray:
        if not isinstance(space, Box):
            counts, start = choices(space)
            return (start + rng.integers(counts, size=(count, *space.shape))).astype(space.dtype)
        reach = 2 if space.dtype.kind == "f" else 255
        low, high = (bound.astype(float) for bound in (space.low, space.high))
        centre = np.clip(0, low, high)
        values = rng.uniform(np.maximum(low, centre - reach), np.minimum(high, centre + reach), (count, *space.shape))
        return (values if space.dtype.kind == "f" else values.round()).astype(space.dtype)

    return tree.apply(draw, layout)


class StandIn(GymEnv):
    """A recipe for envs with these spaces, whose observations and rewards are random, as are the `info_keys`."""

    def __init__(self, spaces: Spaces, num_envs: int, images: Any, info_keys: Sequence[str] = ()) -> None:
        super().__init__(id="stand-in", num_envs=num_envs, action_mask=spaces.masked, images=images)
        self._spaces, self._info_keys = spaces, info_keys

    def make(self, **overrides: Any) -> gymnasium.Env:
        env = _Noise(self._spaces.plain, self._info_keys)
        return Masked(env) if self.action_mask else env

    def spaces(self, seed: int | None = None) -> Spaces:
        spaces = super().spaces()
        spaces.stacking = self._spaces.stacking
        return spaces

    def dataset(self, names: Sequence[str], spaces: Spaces, *_: Any, **__: Any) -> Dataset:
        """Return a small random dataset. This stands in for `datasets.load`."""
        rng, actions, episodes = np.random.default_rng(1), spaces.actions, []
        for number, length in enumerate(_LENGTHS * 2):
            observed = observations(spaces.plain.layout, length + 1, rng)
            rewards, last = _rewards(tree.take(observed, slice(1, None)), rng), np.arange(length) == length - 1
            observed = spaces.with_every_action_legal(observed)
            taken = actions.to_env(actions.to_stored(actions.uniform(rng, length)))
            episodes.append(Episode(observed, taken, rewards, last & (number % 2 == 0), last & (number % 2 == 1)))
        return Dataset.of(spaces, episodes)


class AgentsStandIn(MultiAgentEnv):
    """A recipe for envs with several agents and these joint spaces, whose observations and rewards are random."""

    def __init__(self, joint: Spaces, num_envs: int, opponent: str | None, info_keys: Sequence[str] = ()) -> None:
        super().__init__(id="stand-in", num_envs=num_envs, images=joint.images, opponent=opponent)
        self._joint, self._info_keys = joint, info_keys

    def make(self, **overrides: Any) -> gymnasium.Env:
        layout = self._joint.layout
        return Joint(_NoisyAgents(self._joint, self._info_keys), [*layout.get(MASKS, ())], STATE in layout, None)


def stand_in_for(config: Mapping[str, Any]) -> GymEnv:
    """Return a stand-in with the spaces and the number of a config's envs."""
    recipe = make_env(config)
    spaces = recipe.spaces(training_seed(config))
    if isinstance(recipe, MultiAgentEnv):
        return AgentsStandIn(spaces, recipe.num_envs, recipe.opponent and "self")
    return StandIn(spaces, recipe.num_envs, recipe.images)


class _NoisyAgents:
    """A parallel env in which each agent plays a random env of its own, and all end together."""

    def __init__(self, joint: Spaces, info_keys: Sequence[str]) -> None:
        whole: Any = joint.observation
        actions: Any = joint.own_action
        self._envs = {name: _Noise(Spaces(whole[OBSERVATIONS][name], actions[name]), info_keys) for name in actions}
        self.possible_agents = self.agents = list(self._envs)
        self.observation_space, self.action_space = whole[OBSERVATIONS].get, actions.get
        self.state_space, self._state_layout = whole.get(STATE), joint.layout.get(STATE)

    def reset(self, seed: int | None = None) -> Any:
        envs = enumerate(self._envs.values())
        return self._by_agent([env.reset(seed=None if seed is None else seed + index) for index, env in envs])

    def step(self, actions: dict[str, Any]) -> Any:
        return self._by_agent([env.step(actions[name]) for name, env in self._envs.items()])

    def close(self) -> None:
        pass

    def _by_agent(self, results: list[tuple[Any, ...]]) -> tuple[dict[str, Any], ...]:
        if self._state_layout is not None:
            state = tree.take(observations(self._state_layout, 1, self._envs[self.agents[0]].np_random), 0)
            self.state = lambda: state
        for observation, *_ in results:
            if isinstance(observation, dict) and MASK in observation:
                observation[MASK][...] = 1
        return tuple(dict(zip(self.agents, column, strict=True)) for column in zip(*results, strict=True))


class _Noise(gymnasium.Env):
    def __init__(self, spaces: Spaces, info_keys: Sequence[str]) -> None:
        self._info_keys = info_keys
        self.observation_space, self.action_space = spaces.observation, spaces.own_action
        self.stack_size, self._spaces, self._episodes = spaces.frame_stack, spaces, 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        self._episodes += 1
        self._left = _LENGTHS[self._episodes % len(_LENGTHS)]
        return tree.take(observations(self._spaces.layout, 1, self.np_random), 0), self._info()

    def step(self, action: Any) -> Any:
        self._left -= 1
        observation, is_cut = observations(self._spaces.layout, 1, self.np_random), self._episodes % 2 == 0
        done_flags = (not self._left and not is_cut, not self._left and is_cut)
        return tree.take(observation, 0), float(_rewards(observation, self.np_random)[0]), *done_flags, self._info()

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray, info: Any) -> Any:
        return -np.abs(achieved.astype(float) - desired).sum()

    def _info(self) -> dict[str, Any]:
        """Return an info with random entries for the reward signals, and a mask that allows every action.

        The mask is nested like the action, so its order is unambiguous.
        """

        def all_legal(space: Any) -> np.ndarray | None:
            return None if isinstance(space, Box) else np.ones(int(choices(space)[0].sum()), bool)

        entries = {key: self.np_random.uniform(0, 2) for key in self._info_keys}
        return entries | {MASK: tree.apply(all_legal, self._spaces.action_layout)}


def _rewards(observation: Tree, rng: np.random.Generator) -> np.ndarray:
    count = len(tree.leaves(observation)[0])
    if isinstance(observation, dict) and np.shape(observation.get(ACHIEVED, 0)) == np.shape(
        observation.get(DESIRED, [])
    ):
        return -np.abs(observation[ACHIEVED].astype(float) - observation[DESIRED]).reshape(count, -1).sum(1)
    return rng.normal(0, 3, count)
