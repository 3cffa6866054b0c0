"""Collecting steps as tensors, which stay on the run's device."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from longrein.actor import Actor
from longrein.compiler.compiled import repeat
from longrein.core import arrays, tree
from longrein.core.component import Context
from longrein.core.experience import Step, StepBlock
from longrein.core.tree import Tree
from longrein.envs import last_observations
from longrein.envs.checking import Inspector, require_finite
from longrein.envs.vector import DeviceEnvs, Outcome
from longrein.exploration import Exploration
from longrein.networks import Policy

_LONGEST_BLOCK = 128  # the most steps of a pure env that are played before control returns to the loop
_UNREAD_STEPS = 32  # With replay, what has been played is read and checked after so many steps.


class Position(NamedTuple):
    """Where the envs are in their episodes."""

    observation: Tree
    time: Any
    returns: Any
    carry: Tree  # an empty tuple for a policy without memory


class _Played(NamedTuple):
    """The distinct fields of a `Step`."""

    observation: Tree
    action: Tensor
    env_action: Tensor
    reward: Tensor
    next_observation: Tree
    terminated: Tensor
    truncated: Tensor
    time: Tensor
    env_return: Tensor
    upcoming: Tree
    columns: dict[str, Tensor]

    def as_a_step(self) -> Step:
        of_the_env = {"env_reward": self.reward, "env_terminated": self.terminated, "env_truncated": self.truncated}
        return Step(**self._asdict(), **of_the_env)  # type: ignore[arg-type]


class Report(NamedTuple):
    """What the host needs to know of a step or a block, as arrays."""

    done: np.ndarray
    returns: np.ndarray  # of the episodes so far, with this step
    lengths: np.ndarray
    info: dict[str, Any]


class DeviceCollector:
    """Steps envs that give tensors, and copies nothing to the host until `reports` is called.

    A simulator is played one step at a time. A pure env is played in blocks, and each step of a block is one pure step
    that takes no arguments. It reads its noise from tensors that are filled in advance, and writes its results to
    others. Where blocks begin and end depends only on the step count, so a resumed run has the same ones.
    """

    def __init__(
        self,
        context: Context,
        envs: DeviceEnvs,
        policy: Policy,
        actor: Actor,
        exploration: Exploration,
        position: Position,
        info_keys: Collection[str],
    ) -> None:
        self._context, self._envs, self._policy = context, envs, policy
        self._actor, self._exploration, self._info_keys = actor, exploration, info_keys
        self._position = Position._make(tree.copy(context.tensors(position)))
        self._unread: list[tuple[_Played, dict[str, Any]]] = []
        self._decided, self._block_step = policy.pure(self._decide), policy.pure(self._step_in_place)
        self._index = torch.zeros(1, dtype=torch.int64, device=context.device)  # of the block's present step
        self._noise: Tree = None  # `[steps, ...]`, as the block is
        self._block: Tree = None

    @torch.no_grad()
    def collect(self, most_steps: int) -> Step:
        """Play up to this many steps, counted over all envs, and return them as one `Step` of tensors."""
        context, exploration, width = self._context, self._exploration, self._context.num_envs
        count, stride = 1, context.total_envs
        if self._envs.is_pure:
            count = min(-(-min(most_steps, context.clock.total - context.clock.step) // stride), _LONGEST_BLOCK)
        steps = range(context.clock.step, context.clock.step + count * stride, stride)
        noise = context.tensors((exploration.draw(self._policy, steps), self._envs.draw(count)))
        greedy = exploration.greedy_if_due(self._policy, self._inputs)
        if self._envs.is_pure:
            played, info = self._play_block(noise, count), dict[str, Any]()
        else:
            played, self._position, (info,) = self._step(self._position, tree.take(noise, 0), self._decided)
            info = self._kept(info)
        if greedy is not None:
            exploration.measure(self._actor.for_the_agent(played.action[:width]), greedy)
        context.clock.advance(count * stride)
        self._unread.append((played, info))
        step = played.as_a_step()
        # With replay, the run's end may cut a block short. A `StepBlock` makes statistics accumulate step by step, so
        # that they match those of a longer run.
        return step if context.clock.rollout or count == 1 else StepBlock.of(step.arrays, width)

    def is_to_be_read(self) -> bool:
        """Return whether to call `reports`: at the end of a rollout or, with replay, once enough steps are unread."""
        clock = self._context.clock
        return not clock.step % clock.rollout if clock.rollout else len(self._unread) >= _UNREAD_STEPS

    def reports(self, inspect: Inspector) -> Iterator[Report]:
        """Read what has been played since the last call, check it, and report on each step or block."""
        unread, self._unread = self._unread, []
        if not unread:
            return
        whole = _Played._make(tree.join([played for played, _ in unread]) if len(unread) > 1 else unread[0][0])
        flags = [*inspect.passes(whole.next_observation), *inspect.passes(whole.upcoming)]
        is_sound = bool(torch.stack([*flags, whole.action.sum().isfinite(), whole.reward.sum().isfinite()]).all())
        fields = whole.env_action, whole.reward, whole.terminated, whole.truncated, whole.env_return, whole.time
        start, read = 0, tree.apply(arrays.to_numpy, fields)
        for played, info in unread:
            action, reward, terminated, truncated, returns, time = tree.take(
                read, slice(start, start + len(played.time))
            )
            start += len(time)
            if not is_sound:
                self._find_the_fault(played, inspect)
            self._envs.account(action, Outcome(None, reward, terminated, truncated, [info], None))
            yield Report(terminated | truncated, returns, time + 1, info)

    def read_position(self) -> Position:
        """Return a copy of the position as the host keeps it, and tell the vector env of it."""
        *plain, carry = tree.copy(self._position)
        observation, time, returns = tree.apply(arrays.to_numpy, tuple(plain))
        self._envs.note_position(observation, time)
        return Position(observation, time, returns, carry)

    def _inputs(self) -> Tree:
        return self._actor.memory.recall(self._position.carry, self._position.observation)[0]

    def _decide(self, carry: Tree, observation: Tree, draws: dict[str, Tree]) -> tuple[Any, ...]:
        decision = self._actor.act(
            carry, observation, lambda inputs: self._exploration.choose(self._policy, inputs, draws)
        )
        return decision.action, decision.env_action, decision.carry, decision.columns

    def _step(self, position: Position, noise: Tree, decide: Callable[..., Any]) -> tuple[_Played, Position, Any]:
        (observation, time, returns, carry), (draws, env_noise), actor = position, noise, self._actor
        action, env_action, carry, columns = decide(carry, observation, draws)
        after, reward, terminated, truncated, info, upcoming, _ = self._envs.step(observation, env_action, env_noise)
        fields: Any = observation, action, env_action, reward, after, terminated, truncated, time, returns + reward
        played, done = _Played._make((*fields, upcoming, columns)), torch.as_tensor(terminated | truncated)
        if actor.memory.columns:
            carry = actor.forget(actor.remember(carry, env_action, reward), done)
        return (
            played,
            Position(upcoming, (time + 1).masked_fill(done, 0), played.env_return.masked_fill(done, 0), carry),
            info,
        )

    def _step_in_place(self) -> tuple[()]:
        index = self._index
        noise = tree.apply(lambda leaf: leaf.index_select(0, index)[0], self._noise)
        played, position, _ = self._step(self._position, noise, self._decide)
        tree.apply(lambda rows, leaf: rows.index_copy_(0, index, leaf[None].to(rows.dtype)), self._block, played)
        tree.apply(Tensor.copy_, self._position, position)
        index.copy_((index + 1) % len(tree.leaves(self._block)[0]))
        return ()

    def _play_block(self, noise: Tree, count: int) -> _Played:
        if self._block is None or count > len(self._block[1]):
            self._make_room(noise, count)
        tree.apply(lambda rows, leaf: rows[:count].copy_(leaf), self._noise, noise)
        self._index.zero_()
        repeat(self._block_step, count)
        return _Played._make(tree.apply(lambda rows: rows[:count].flatten(0, 1).clone(), self._block))

    def _make_room(self, noise: Tree, count: int) -> None:
        """Make the tensors of a block. A compiled step holds on to them, so it is made anew too."""
        context, position = self._context, self._position
        actions, observation = context.spaces.actions, position.observation

        def rows(shape: tuple[int, ...], dtype: Any) -> Tensor:
            return context.tensors(np.zeros((context.num_envs, *shape), dtype))

        action, env_action = rows(actions.shape, actions.dtype), rows(actions.shape, context.spaces.action.dtype)
        flag, returns = rows((), bool), position.returns
        columns = {
            name: each.zeros(context.num_envs, context.device) for name, each in self._actor.memory.columns.items()
        }
        one = _Played(
            observation,
            action,
            env_action,
            returns,
            observation,
            flag,
            flag,
            position.time,
            returns,
            observation,
            columns,
        )
        self._block = tree.apply(lambda leaf: leaf.new_zeros(count, *leaf.shape), one)
        self._noise = tree.copy(noise)
        self._block_step = self._policy.pure(self._step_in_place)

    def _kept(self, info: Mapping[str, Any]) -> dict[str, Any]:
        """Copy the entries of a simulator's info that the host will read. Of `final_obs`, only its presence counts."""
        names = (*self._info_keys, "log")
        kept = {key: _copied(info[key]) for name in names for key in (name, f"_{name}") if key in info}
        if (final := info.get("final_info")) is not None:
            kept["final_info"] = self._kept(final) if isinstance(final, dict) else _copied(list(final))
        return kept | ({} if last_observations.in_info(dict(info)) is None else {"final_obs": True})

    def _find_the_fault(self, played: _Played, inspect: Inspector) -> None:
        """Run the host's checks on each step, since their errors say what is wrong and where."""
        read, width = tree.apply(arrays.to_numpy, played), self._context.num_envs
        for start in range(0, len(played.time), width):
            step: Any = _Played._make(tree.take(read, slice(start, start + width)))
            require_finite(step.action, "action")
            require_finite(step.reward, "reward")
            inspect(step.next_observation, step.time + 1)
            inspect(step.upcoming, step.time * 0)


def _copied(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copied(each) for key, each in value.items()}
    if isinstance(value, list):
        return [*map(_copied, value)]
    return arrays.copy(value) if isinstance(value, (Tensor, np.ndarray)) else value
