"""Acting for several agents, not all of which move at every step."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from longrein.actor import Actor, Choose
from longrein.core import tree
from longrein.core.component import Context
from longrein.core.groups import Group, Roster, Status
from longrein.core.state import Stateful
from longrein.core.tree import Tree
from longrein.networks import Policy


class Member(NamedTuple):
    """A group's policy, and how it is to be played."""

    group: Group
    context: Context
    policy: Policy
    samples: bool = False  # whether its actions are sampled
    epsilon: float = 0.0  # the chance of a random action


class Movers(Stateful):
    """Acts for one group of agents, with a row for each agent in each env.

    An agent's *move* is open from its action until it is to act again, or has left. The move's reward is the sum of the
    rewards in between.
    """

    transient = ("actor",)

    def __init__(self, context: Context, policy: Policy, rows: int) -> None:
        self.actor = Actor(context, policy)
        self.carry: Any = self.actor.memory.start(rows)
        self.is_open, self.reward = np.zeros(rows, bool), np.zeros(rows)
        self.moves: dict[str, Tree] = {}  # each row's observation, action, env_action, columns and carry

    def act(self, observation: Tree, acting: np.ndarray, choose: Choose) -> np.ndarray:
        """Open a move in the rows that are `acting`, and return an action for the env in every row."""
        action, env_action, carry, columns, _ = self.actor.act(self.carry, observation, choose)
        moves = {"observation": observation, "action": action, "env_action": env_action, "columns": columns}
        if carry is not None:
            moves["carry"] = carry
        self.moves = _where(self.is_open, self.moves, moves) if self.is_open.any() else moves
        self.reward, self.is_open = np.where(self.is_open, self.reward, 0.0), self.is_open | acting
        return env_action

    def record(self, reward: np.ndarray, acting: np.ndarray, ended: np.ndarray) -> np.ndarray:
        """Add a step's rewards to the open moves, and return a mask of the moves that are now complete.

        `acting` marks the agents that act next, and `ended` those that have left.
        """
        self.reward = self.reward + reward * self.is_open
        completed = self.is_open & (acting | ended)
        self.is_open = self.is_open & ~completed
        if self.carry is not None and completed.any():
            left = self.actor.remember(self.moves["carry"], self.moves["env_action"], self.reward)
            self.carry = _where(completed, left, self.carry)
        self.forget(ended)
        return completed

    def forget(self, ended: np.ndarray) -> None:
        self.carry, self.is_open = self.actor.forget(self.carry, ended), self.is_open & ~ended


class Lineup(Stateful):
    """Plays an env's agents in `envs` envs, without learning. Without `members`, all agents act at random."""

    transient = ("_roster", "_members")

    def __init__(self, roster: Roster, members: Sequence[Member], envs: int, rng: np.random.Generator) -> None:
        self._roster, self.rng = roster, rng
        # Another run may list the agents in another order.
        self._members = [(each, [*map(roster.agents.index, each.group.agents)]) for each in members]
        self.movers = [Movers(each.context, each.policy, envs * len(each.group.agents)) for each in members]

    def act(self, joint: Tree, acting: np.ndarray, actions: Mapping[str, np.ndarray]) -> None:
        """Put the actions of the agents that are `acting`, `[envs, agents]`, into `actions`."""
        for (member, columns), movers in zip(self._members, self.movers, strict=True):
            if (rows := acting[:, columns]).any():
                observation = member.group.observation(joint, with_state=False)
                choose = functools.partial(self._choose, member, observation)
                hand_over(member.group, movers.act(observation, rows.ravel(), choose), rows, actions)
        if not self._members:
            for group in self._roster.groups:
                if (rows := acting[:, group.columns]).any():
                    kind, legal = group.spaces.actions, group.spaces.legal(group.observation(joint, with_state=False))
                    hand_over(
                        group, kind.to_env(kind.to_stored(kind.uniform(self.rng, rows.size, legal))), rows, actions
                    )

    def record(self, status: Status) -> None:
        for (_, columns), movers in zip(self._members, self.movers, strict=True):
            movers.record(*(each[:, columns].ravel() for each in (status.reward, status.acting, status.ended)))

    def forget(self, envs: np.ndarray) -> None:
        for (_, columns), movers in zip(self._members, self.movers, strict=True):
            movers.forget(envs.repeat(len(columns)))

    def _choose(self, member: Member, observation: Tree, inputs: Tree) -> np.ndarray:
        action = member.policy.sample(inputs, self.rng) if member.samples else member.policy.act(inputs)
        if member.epsilon:
            spaces, is_random = member.group.spaces, self.rng.random(len(action)) < member.epsilon
            action[is_random] = spaces.actions.uniform(self.rng, len(action), spaces.legal(observation))[is_random]
        return action


def hand_over(group: Group, chosen: np.ndarray, acting: np.ndarray, actions: Mapping[str, np.ndarray]) -> None:
    """Copy the actions of a group's rows that are `acting`, `[envs, its agents]`, into each agent's `actions`."""
    by_agent = chosen.reshape(*acting.shape, *chosen.shape[1:])
    for seat, name in enumerate(group.agents):
        actions[name][acting[:, seat]] = by_agent[acting[:, seat], seat]


def _where(rows: np.ndarray, chosen: Tree, others: Tree) -> Tree:
    """Like `tree.where`, for trees that hold both arrays and tensors."""

    def pick(first: Any, second: Any) -> Any:
        as_flags: Callable[..., Any] = first.new_tensor if isinstance(first, torch.Tensor) else np.asarray
        return tree.where(as_flags(rows) != 0, first, second)

    return tree.apply(pick, chosen, others)
