"""A parallel or a turn-based PettingZoo env as one Gymnasium env, with the joint spaces of `core.groups`."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from longrein.core import tree
from longrein.core.actions import choices
from longrein.core.groups import MASKS, OBSERVATIONS, STATE, STATUS, joint_spaces
from longrein.core.spaces import Spaces, layout_of
from longrein.core.tree import Tree
from longrein.envs import masks
from longrein.envs.checking import number
from longrein.errors import ConfigError, EnvError

_REWARD, _TERMINATED, _TRUNCATED, _ACTING = range(4)


def takes_turns(env: Any) -> bool:
    return hasattr(env, "agent_iter")


class Joint(gymnasium.Env):
    """A Gymnasium env whose step is one step of a parallel env, or one move of a turn-based one.

    `masked` are the agents whose action masks are used. The reward is the mean over the agents, and each agent's is in
    the observation's `status`. An agent gets its observation and its info when it is about to act, and when it leaves.
    """

    def __init__(self, env: Any, masked: Collection[Any], gives_state: bool, limit: int | None) -> None:
        if not getattr(env, "possible_agents", None):
            raise ConfigError(
                f"{type(env).__name__} has no possible_agents. A PettingZoo env must list there all that may ever join."
            )
        self.env, self._limit, self._takes_turns = env, limit, takes_turns(env)
        self.metadata, self._agents = getattr(env, "metadata", {}), list(env.possible_agents)
        observations = {str(agent): env.observation_space(agent) for agent in self._agents}
        actions = {str(agent): env.action_space(agent) for agent in self._agents}
        self._spaces = {agent: Spaces(observations[str(agent)], actions[str(agent)]) for agent in masked}
        state = getattr(env, "state_space", None) if gives_state else None
        if gives_state and state is None and _has_a_state_method(env):
            raise ConfigError(f"{type(env.unwrapped).__name__} has a state() but no state_space. Give it one.")
        self._gives_state, self._shows_all = state is not None, gives_state and state is None
        self.observation_space, self.action_space = joint_spaces(observations, actions, [*map(str, masked)], state)
        self._blank = {name: tree.apply(_blank, layout_of(space)) for name, space in observations.items()}
        self._all_legal = {str(agent): np.ones(each.actions.mask_size, bool) for agent, each in self._spaces.items()}
        self._time, self._playing, self._gone = 0, list[Any](), list[Any]()

    def inner_layers(self) -> Iterator[Any]:
        """Yield the PettingZoo env's wrappers, outermost first, and then the env itself."""
        layer = self.env
        while layer is not None:
            yield layer
            is_the_env = layer is getattr(layer, "unwrapped", layer)
            layer = None if is_the_env else vars(layer).get("env", vars(layer).get("aec_env"))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Tree, dict[str, Any]]:
        result = self.env.reset(seed=seed)
        if not self._takes_turns and not (isinstance(result, tuple) and len(result) == 2):
            raise EnvError("A parallel env's reset() must return the observations and the infos, each by agent")
        self._time, self._playing, self._gone = 0, list(self.env.agents), []
        if not self._playing:
            raise EnvError("The env has no agents after its reset")
        observations, infos = ({}, {}) if self._takes_turns else result
        return self._shown(np.zeros((4, len(self._agents))), dict(observations), dict(infos))

    def step(self, action: Mapping[str, Any]) -> tuple[Tree, float, bool, bool, dict[str, Any]]:
        env, status = self.env, np.zeros((4, len(self._agents)))
        observations, rewards, terminated, truncated, infos = self._move(action)
        for agent, reward in rewards.items():
            if agent not in self._gone:
                status[_REWARD, self._place(agent)] = number(reward, f"reward for {agent}")
        self._time += 1
        is_time_up, left = self._time == self._limit, []
        for agent in dict.fromkeys([*self._playing, *(each for each in env.agents if each not in self._gone)]):
            is_over, is_cut = bool(terminated.get(agent)), bool(truncated.get(agent))
            is_over |= agent not in env.agents and not is_cut
            if is_over or is_cut or is_time_up:
                status[_TERMINATED : _TRUNCATED + 1, self._place(agent)] = is_over, is_cut or is_time_up
                left.append(agent)
        if self._takes_turns:
            self._retire(left, observations, infos)
        self._gone = [agent for agent in env.agents if agent in self._gone or agent in left]
        self._playing = [agent for agent in env.agents if agent not in self._gone]
        observation, info = self._shown(status, observations, infos, left)
        is_cut = not self._playing and bool(status[_TRUNCATED].any())
        return observation, float(status[_REWARD].mean()), not (self._playing or is_cut), is_cut, info

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _move(self, action: Mapping[str, Any]) -> tuple[dict[Any, Any], ...]:
        env = self.env
        if self._takes_turns:
            env.step(action[str(env.agent_selection)])
            return {}, env.rewards, env.terminations, env.truncations, {}
        result = env.step({agent: action[str(agent)] for agent in self._playing})
        if not (isinstance(result, tuple) and len(result) == 5 and all(isinstance(part, Mapping) for part in result)):
            raise EnvError(
                "A parallel env's step() must return observations, rewards, terminations, truncations and infos, each "
                "by agent"
            )
        return tuple(map(dict, result))

    def _retire(self, left: list[Any], observations: dict[Any, Any], infos: dict[Any, Any]) -> None:
        """Read the last observations of agents that have left a turn-based env, and take their final `step(None)`."""
        env = self.env
        for agent in filter(env.agents.__contains__, left):
            observations[agent], infos[agent] = tree.apply(np.array, env.observe(agent)), dict(env.infos[agent])
        for _ in self._agents:
            if env.agents and (env.terminations[env.agent_selection] or env.truncations[env.agent_selection]):
                env.step(None)

    def _shown(
        self, status: np.ndarray, observations: dict[Any, Any], infos: dict[Any, Any], left: Collection[Any] = ()
    ) -> tuple[Tree, dict[str, Any]]:
        env, acting = self.env, self._playing
        if self._takes_turns and acting:
            acting = [env.agent_selection]
            observations |= {agent: env.observe(agent) for agent in (self._playing if self._shows_all else acting)}
            infos[env.agent_selection] = dict(env.infos[env.agent_selection])
        seen, legal = dict(self._blank), dict(self._all_legal)
        for agent in (*self._playing, *left):
            if agent in acting:
                status[_ACTING, self._place(agent)] = 1
            if agent in observations:
                seen[str(agent)] = observations[agent]
            elif status[_TRUNCATED:, self._place(agent)].any():
                raise EnvError(f"The env gave no observation for {agent}, which is to act or was truncated")
            if agent in self._spaces and agent in observations:
                given = masks.offered(observations[agent], infos.get(agent))
                legal[str(agent)] = masks.combined(given, self._spaces[agent], np.array([agent not in acting]))[0]
        joint = {OBSERVATIONS: seen, MASKS: legal, STATUS: status}
        if self._gives_state:
            joint[STATE] = env.state()
        return joint, {str(agent): dict(infos[agent]) for agent in (*acting, *left) if infos.get(agent)}

    def _place(self, agent: Any) -> int:
        if agent not in self._agents:
            raise EnvError(f"The env has an agent {agent!r} that is not among its possible_agents")
        return self._agents.index(agent)


def _has_a_state_method(env: Any) -> bool:
    method = getattr(type(getattr(env, "unwrapped", env)), "state", None)
    return callable(method) and method.__module__ != "pettingzoo.utils.env"


def _blank(space: Any) -> np.ndarray:
    """The value nearest to 0 that a space allows."""
    value = np.clip(0, space.low, space.high) if isinstance(space, Box) else choices(space)[1]
    return np.asarray(value, space.dtype)
