"""The agents of a multi-agent env, and the groups in which they share a policy.

Such an env is stepped like any other, through *joint* spaces. The joint action is a Dict with each agent's action. The
joint observation is a Dict of these parts:

    observations   each agent's observation, which is blank while it is absent
    masks          the action mask of each agent that has one
    state          the env's state, if a critic reads it and the env has one
    status         `[4, agents]`: the step's rewards, who was terminated, who was truncated, and who acts next
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete

from longrein.core import tree
from longrein.core.spaces import MASK, OWN, Spaces, layout_of, same_space
from longrein.core.tree import Tree
from longrein.errors import ConfigError

OBSERVATIONS, MASKS, STATE, STATUS = "observations", "masks", "state", "status"
INDEX, CRITICS_STATE = "agent_index", "privileged_state"  # the parts that a group's observation may gain
OTHER_ACTIONS = "other_actions"  # the part that a batch's observations gain, for a critic of joint actions
# Columns of a group's steps: whether the row holds a transition, and whether its next observation has a value.
PRESENT, GOES_ON = "present", "goes_on"


class Team(NamedTuple):
    """What a group's parts know about its agents."""

    agents: int  # The number of agents in the group. A step has a row for each, in each env.
    size: int  # The number of them that play together, which is half if the group plays both sides of a game.
    joint_action_size: int = 0  # The size of all agents' actions together, if the critic reads them.


class Status(NamedTuple):
    """The `status` of a batch of joint observations, as `[envs, agents]` arrays."""

    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    acting: np.ndarray

    @classmethod
    def of(cls, joint: Tree) -> "Status":
        reward, *flags = joint[STATUS].swapaxes(0, 1)
        return cls(reward, *(each != 0 for each in flags))

    @property
    def ended(self) -> np.ndarray:
        return self.terminated | self.truncated


def joint_spaces(
    observations: Mapping[str, gymnasium.Space],
    actions: Mapping[str, gymnasium.Space],
    masked: Sequence[str] = (),
    state: gymnasium.Space | None = None,
) -> tuple[Dict, Dict]:
    """Return the joint observation space and the joint action space."""
    parts: list[tuple[str, Any]] = [(OBSERVATIONS, Dict([*observations.items()]))]
    if masked:
        sizes = {name: Spaces(observations[name], actions[name]).actions.mask_size for name in masked}
        parts.append((MASKS, Dict([(name, Box(0, 1, (size,), np.bool_)) for name, size in sizes.items()])))
    if state is not None:
        parts.append((STATE, state))
    parts.append((STATUS, Box(-np.inf, np.inf, (len(Status._fields), len(actions)), np.float64)))
    return Dict(parts), Dict([*actions.items()])


class Seat(NamedTuple):
    """Converts between one agent's own observations and those that its group's policy takes."""

    is_wrapped: bool  # whether the agent's observation is not a Dict, and so was put into one
    number: int | None  # its index in the group, if the policy reads that
    masked: bool

    def extended(self, observation: Tree) -> Tree:
        """Convert a batch of the agent's own observations, as arrays or tensors, to those that the policy takes."""
        own = observation[OWN] if self.masked else observation
        parts = {OWN: own} if self.is_wrapped else own
        if self.number is not None:
            like = tree.leaves(own)[0]
            make: Any = torch.ones_like if isinstance(like, torch.Tensor) else np.ones_like
            ones = make(like.reshape(like.shape[0], -1)[:, 0], dtype=torch.int64 if make is torch.ones_like else int)
            parts = parts | {INDEX: ones * self.number}
        return observation | {OWN: parts} if self.masked else parts

    def own(self, observation: Tree) -> Tree:
        """The inverse of `extended`."""
        parts = observation[OWN] if self.masked else observation
        if self.is_wrapped:
            parts = parts[OWN]
        elif self.number is not None:
            parts = {key: part for key, part in parts.items() if key != INDEX}
        return observation | {OWN: parts} if self.masked else parts

    def own_spaces(self, spaces: Spaces) -> Spaces:
        """Convert the spaces that the policy reads to those of the agent's own observation."""
        parts = self._replace(masked=False).own(spaces.plain.observation)
        return spaces.showing(Dict([*parts.items()]) if type(parts) is dict else parts, self.masked)


@dataclass(frozen=True)
class Group:
    """Agents that share a policy.

    The group's steps have a row for each agent of the first env, then for each agent of the second, and so on.
    """

    name: str
    agents: tuple[str, ...]
    columns: list[int]  # the indices of its agents among all of the env's agents
    spaces: Spaces
    team: Team
    is_wrapped: bool
    is_indexed: bool
    reads_state: bool

    def seat(self, agent: str) -> Seat:
        return Seat(self.is_wrapped, self.agents.index(agent) if self.is_indexed else None, self.spaces.masked)

    def rows(self, values: np.ndarray) -> np.ndarray:
        """Select the group's agents from `[envs, all agents]` values, and flatten them to one value for each row."""
        return values[:, self.columns].ravel()

    def observation(self, joint: Tree, with_state: bool = True) -> Tree:
        """Convert a batch of joint observations to the observations of the group's rows."""
        count, own = len(self.agents), self._stacked(joint[OBSERVATIONS])
        parts = {OWN: own} if self.is_wrapped else own
        if self.is_indexed:
            parts = parts | {INDEX: np.tile(np.arange(count), len(joint[STATUS]))}
        if self.reads_state and with_state:
            state = joint.get(STATE, joint[OBSERVATIONS])
            parts = parts | {CRITICS_STATE: tree.apply(lambda leaf: leaf.repeat(count, 0), state)}
        return {OWN: parts, MASK: self._stacked(joint[MASKS])} if self.spaces.masked else parts

    def _stacked(self, by_agent: Mapping[str, Tree]) -> Tree:
        def interleave(*leaves: np.ndarray) -> np.ndarray:
            return np.stack(leaves, 1).reshape(-1, *leaves[0].shape[1:])

        return tree.apply(interleave, *(by_agent[name] for name in self.agents))


class Roster:
    """An env's agents, with their groups and, in a game against an opponent, their sides.

    `env` is a config's section of that name, and `central_critic` is the network's option.
    """

    def __init__(self, joint: Spaces, env: Mapping[str, Any], central_critic: str = "none") -> None:
        whole: Any = joint.observation
        actions: Any = joint.own_action
        self.joint, self.agents = joint, tuple(actions.keys())
        self.spaces: dict[str, Spaces] = {}  # each agent's own
        for name in self.agents:
            plain = Spaces(whole[OBSERVATIONS][name], actions[name], images=joint.images)
            self.spaces[name] = plain.showing(plain.observation, name in joint.layout.get(MASKS, ()))
        self.sides = self.two_sides() if env["opponent"] else None  # for each agent, 0 or 1
        self._state = None if central_critic == "none" else whole[STATE if STATE in joint.layout else OBSERVATIONS]
        self._joint_action_size = 0
        if central_critic == "state_and_actions":
            self._joint_action_size = sum(spaces.actions.size for spaces in self.spaces.values())
        members = {name: [name] for name in self.agents} if env["policies"] == "separate" else self._alike()
        self.groups = [self._group(name, agents, env["policies"] == "indexed") for name, agents in members.items()]

    def group_of(self, agent: str) -> Group:
        return next(group for group in self.groups if agent in group.agents)

    def no_actions(self, envs: int) -> dict[str, np.ndarray]:
        """Return zeros for each agent's action in each env. The env is given only those of the agents that act."""
        return {name: np.zeros((envs, *each.actions.shape), each.action.dtype) for name, each in self.spaces.items()}

    def joint_action(self, actions: Mapping[str, np.ndarray]) -> np.ndarray:
        """Join each agent's actions into the flat form that a vector env takes."""
        nested = {
            name: spaces.nested.nest(actions[name]) if spaces.nested else actions[name]
            for name, spaces in self.spaces.items()
        }
        assert self.joint.nested
        return self.joint.nested.flatten(nested)

    def require_same_agents(self, other: "Roster", who: str) -> None:
        """Raise unless the policies of `other`, which the message calls `who`, can play these agents."""
        for name, spaces in self.spaces.items():
            if name not in other.spaces or len(other.agents) != len(self.agents):
                raise ConfigError(f"{who} has the agents {', '.join(other.agents)}, not {', '.join(self.agents)}.")
            if not _are_alike(spaces, other.spaces[name], bounds=False):
                shown, known = spaces.observation, other.spaces[name].observation
                raise ConfigError(
                    f"{who} has other spaces for {name}: it takes {known} and gives {other.spaces[name].own_action}, "
                    f"but here they are {shown} and {spaces.own_action}."
                )

    def two_sides(self) -> np.ndarray:
        """Return each agent's side, which is 0 or 1."""
        teams = list(self.agents) if len(self.agents) == 2 else [*map(_stem, self.agents)]
        if len(names := list(dict.fromkeys(teams))) != 2:
            raise ConfigError(
                "An opponent needs two players, or two teams with names such as red_0 and blue_0. This env has "
                f"{', '.join(self.agents)}. Leave the opponent out."
            )
        return np.array([names.index(team) for team in teams])

    def _alike(self) -> dict[str, list[str]]:
        """Group the agents that have the same spaces, and the same name apart from its number.

        Two sides of equal size whose agents all have the same spaces make one group.
        """
        spaces = list(self.spaces.values())
        if self.sides is not None and self.sides.mean() == 0.5 and all(_are_alike(spaces[0], each) for each in spaces):
            by_side = [self.agents[index] for index in np.argsort(self.sides, kind="stable")]
            return {"_and_".join(dict.fromkeys(map(_stem, by_side))): by_side}
        members: dict[str, list[str]] = {}
        for name in self.agents:
            for agents in members.values():
                if _stem(agents[0]) == _stem(name) and _are_alike(self.spaces[agents[0]], self.spaces[name]):
                    agents.append(name)
                    break
            else:
                members[name] = [name]
        stems = [*map(_stem, members)]
        return {_stem(name) if stems.count(_stem(name)) == 1 else name: agents for name, agents in members.items()}

    def _group(self, name: str, agents: list[str], may_be_indexed: bool) -> Group:
        spaces, columns = self.spaces[agents[0]], [*map(self.agents.index, agents)]
        own, added = spaces.plain.observation, dict[str, gymnasium.Space]()
        if may_be_indexed and len(agents) > 1:
            added[INDEX] = Discrete(len(agents))
        if self._state is not None:
            added[CRITICS_STATE] = self._state
        is_wrapped = bool(added) and not isinstance(own, Dict)
        if added:
            parts = dict(own.items()) if isinstance(own, Dict) else {OWN: own}
            if taken := added.keys() & parts.keys():
                raise ConfigError(f"The observation of {agents[0]} has a part named {min(taken)} already. Rename it.")
            spaces = spaces.showing(Dict([*(parts | added).items()]), spaces.masked)
        sides = 1 if self.sides is None else len(set(self.sides[columns]))
        team = Team(len(agents), len(agents) // sides, self._joint_action_size)
        return Group(name, tuple(agents), columns, spaces, team, is_wrapped, INDEX in added, CRITICS_STATE in added)


def _stem(name: str) -> str:
    """An agent's name without its number."""
    return re.sub(r"[_ -]?\d+$", "", name) or "agent"


def _are_alike(first: Spaces, second: Spaces, bounds: bool = True) -> bool:
    observations = same_space(layout_of(first.observation), layout_of(second.observation), bounds)
    return observations and same_space(first.action_layout, second.action_layout, bounds=True)
