"""Experience as it arrives (`Step`) and as it is learned from (`Batch`).

Both are records of named columns. Those that every run has are attributes, and those that a part has declared are in
`columns`.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from longrein.core import tree
from longrein.core.arrays import Array
from longrein.core.spaces import OWN
from longrein.core.tree import Tree

_OBSERVATIONS = ("observation", "next_observation", "upcoming")
Method = TypeVar("Method", bound=Callable[..., Any])


class Column(NamedTuple):
    """The declaration of a value that each step has. With a dtype of PyTorch's it is a tensor on the run's device."""

    shape: tuple[int, ...] = ()
    dtype: Any = np.float32
    goes_stale: bool = False  # whether it holds only for the policy that acted, so that replay leaves it out

    def zeros(self, rows: int, device: torch.device) -> Array:
        if isinstance(self.dtype, torch.dtype):
            return torch.zeros((rows, *self.shape), dtype=self.dtype, device=device)
        return np.zeros((rows, *self.shape), self.dtype)


class Step(NamedTuple):
    """One transition of each env, as NumPy arrays with a row per env. Actions are in the env's scale."""

    observation: Tree
    action: np.ndarray  # what the agent learns from: as sampled, not clipped
    reward: np.ndarray  # what the agent learns from
    next_observation: Tree  # where the action led, also at the end of an episode
    terminated: np.ndarray
    truncated: np.ndarray
    time: np.ndarray  # steps that the episode had taken before this one
    env_action: np.ndarray  # what the env received
    env_reward: np.ndarray  # what the env paid
    env_return: np.ndarray  # the episode's sum of `env_reward`, up to and including this step
    env_terminated: np.ndarray  # what the env said, whatever a hook made of it
    env_truncated: np.ndarray
    upcoming: Tree  # what the next action is chosen from: after an ending, the new episode's start
    columns: dict[str, Array]  # those that parts have added, as arrays or tensors
    info: Sequence[dict[str, Any]] = ()

    @property
    def arrays(self) -> tuple[Any, ...]:
        """The fields that hold arrays, which are all those before `info`."""
        return self[:-1]

    @property
    def done(self) -> np.ndarray:
        return self.terminated | self.truncated

    @property
    def env_done(self) -> np.ndarray:
        return self.env_terminated | self.env_truncated

    def without_masks(self) -> "Step":
        """The same step with the action masks taken out of its observations."""
        return self._replace(**{name: getattr(self, name)[OWN] for name in _OBSERVATIONS})

    def rows(self, which: slice) -> "Step":
        return Step._make([*tree.take(self.arrays, which), self.info[which]])

    def observations(self) -> Iterable[Tree]:
        """The observations, as one batch of all envs for each step."""
        return (self.observation,)

    @staticmethod
    def join(steps: Sequence["Step"]) -> "Step":
        """Concatenate the rows of several steps."""
        arrays = tree.join([step.arrays for step in steps])
        return Step._make([*arrays, [info for step in steps for info in step.info]])


class StepBlock(Step):
    """Several consecutive steps of all `width` envs, with the rows of each step after those of the step before.

    It has no infos. Only a method that is marked with `for_blocks` is ever given one.
    """

    width: int

    @classmethod
    def of(cls, arrays: Sequence[Any], width: int) -> "StepBlock":
        block = cls._make([*arrays, ()])
        block.width = width
        return block

    def observations(self) -> Iterable[Tree]:
        starts = range(0, len(self.reward), self.width)
        return (tree.take(self.observation, slice(start, start + self.width)) for start in starts)


def for_blocks(method: Method) -> Method:
    """Declare that a method's result is the same for a `StepBlock` as for its steps one by one.

    The mark is not inherited by a method that overrides this one, which therefore gets single steps.
    """
    vars(method)["for_blocks"] = method  # Not just True, which `functools.wraps` would copy to a wrapper.
    return method


def is_for_blocks(bound_method: Any) -> bool:
    return getattr(bound_method, "for_blocks", False) is getattr(bound_method, "__func__", None)


class Sequences(NamedTuple):
    """The lengths of the sequences that a network with memory learns from."""

    span: int  # consecutive steps that are learned from together, and that gradients flow through
    burn_in: int  # replayed steps before those, which only warm the memory up


class Batch(NamedTuple):
    """Windows of consecutive steps, as `[batch, time, ...]` tensors. Actions are in agent form.

    Where `mask` is false the window is padding, which repeats the nearest real step. So `[:, 0]` is
    always a window's first real step, and `[:, -1]` its last.
    """

    observation: Tree
    action: Tensor
    reward: Tensor  # [B, T], as stored
    next_observation: Tree
    terminated: Tensor
    truncated: Tensor
    mask: Tensor
    fresh: bool = False  # whether these are on-policy trajectories, which are seen only once
    signals: Any = None  # [B, T, S]: each reward signal's reward, once the batch is labelled
    weight: Tensor | None = None  # [B]: importance weights, from a prioritised buffer
    slot: Tensor | None = None  # [B]: where a prioritised buffer keeps each window's first step
    upcoming: Tree = None  # [B, ...]: the observation after a rollout's last step
    columns: Any = None  # the declared columns by name, `[B, T, ...]` each, if there are any
    sequences: Any = None  # in replay with memory: the columns of whole sequences, from burn-in to last window

    def without_masks(self) -> "Batch":
        return self._replace(**{name: shown[OWN] for name in _OBSERVATIONS if (shown := getattr(self, name))})


class Update(NamedTuple):
    """What an agent reports about one call of `update`."""

    metrics: dict[str, Tensor]  # detached scalars
    td_error: Tensor | None = None  # [B], for priorities
    gradient_steps: int = 1
