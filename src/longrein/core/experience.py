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
    """The declaration of a value that each step has. With a dtype of PyTorch's it is a tensor on the run's device.

    With a shape of None, it is an array that takes its shape and its dtype from the values that arrive.
    """

    shape: Any = ()
    dtype: Any = np.float32
    goes_stale: bool = False  # whether it holds only for the policy that acted, so that replay leaves it out

    def zeros(self, rows: int, device: torch.device) -> Array:
        if isinstance(self.dtype, torch.dtype):
            return torch.zeros((rows, *self.shape), dtype=self.dtype, device=device)
        return np.zeros((rows, *self.shape), self.dtype)


class Step(NamedTuple):
    """One transition of each env, as NumPy arrays with a row for each env.

    An observation has the structure of the env's space, so it may be a dict or a tuple of arrays. Actions are in the
    env's own scale. A hook may change `action`, `reward`, `terminated` and `truncated`, and the `env_` fields keep what
    really happened.
    """

    observation: Tree  # What the action was chosen from.
    action: np.ndarray  # The action that the agent learns from: as it was sampled, and not clipped.
    reward: np.ndarray  # The reward that the agent learns from.
    next_observation: Tree  # Where the action led. At the end of an episode, it is that episode's last observation.
    terminated: np.ndarray  # Whether the episode reached a final state.
    truncated: np.ndarray  # Whether the episode was cut short, as by a time limit.
    time: np.ndarray  # The number of steps that the episode had taken before this one, so 0 at its start.
    env_action: np.ndarray  # The action that the env received.
    env_reward: np.ndarray  # The reward that the env paid.
    env_return: np.ndarray  # The episode's sum of `env_reward`, up to and including this step.
    env_terminated: np.ndarray  # `terminated` as the env gave it.
    env_truncated: np.ndarray  # `truncated` as the env gave it.
    upcoming: Tree  # What the next action is chosen from. After an episode's end, it is the new one's start.
    columns: dict[str, Array]  # The values that parts have added to the step, such as a recurrent policy's memory.
    info: Sequence[dict[str, Any]] = ()  # Each env's info.

    @property
    def arrays(self) -> tuple[Any, ...]:
        """The fields that hold arrays, which are all those before `info`."""
        return self[:-1]

    @property
    def done(self) -> np.ndarray:
        """Whether the episode is terminated or truncated."""
        return self.terminated | self.truncated

    @property
    def env_done(self) -> np.ndarray:
        return self.env_terminated | self.env_truncated

    def without_masks(self) -> "Step":
        """The same step with the action masks taken out of its observations."""
        return self._replace(**{name: getattr(self, name)[OWN] for name in _OBSERVATIONS})

    def read_only(self) -> "Step":
        """The same step with arrays that cannot be written to, for the user's code."""
        return Step._make([*tree.read_only(self.arrays), self.info])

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


def for_tensors(method: Method) -> Method:
    """Declare that a method also works when the run keeps its experience on the device.

    A method that sees steps then gets a `Step` of tensors without infos, which may hold several consecutive steps. One
    that chooses actions needs a counterpart that takes its noise as tensors. Like `for_blocks`, the mark is not
    inherited.
    """
    vars(method)["for_tensors"] = method
    return method


def is_for_blocks(bound_method: Any) -> bool:
    return getattr(bound_method, "for_blocks", False) is getattr(bound_method, "__func__", None)


def is_for_tensors(bound_method: Any) -> bool:
    return getattr(bound_method, "for_tensors", False) is getattr(bound_method, "__func__", None)


class Sequences(NamedTuple):
    """The lengths of the sequences that a network with memory learns from."""

    span: int  # the number of consecutive steps that gradients flow through
    burn_in: int  # replayed steps before those, which only warm the memory up


class Batch(NamedTuple):
    """B windows of T consecutive steps each, as `[B, T, ...]` tensors on the run's device.

    From a rollout, B is the number of envs and T is `buffer.length`, and a window runs on across episodes. From replay,
    B is `buffer.batch_size` and T is `buffer.n_step`, and a window ends with its episode. A shorter window is padded by
    repeating its nearest real step, so `[:, 0]` is its first real step, and `[:, -1]` its last. With several agents or
    several processes, a whole window may be padding.

    Observations have the structure and the dtype of the env's space, and are not normalised. Actions are in agent form.
    """

    observation: Tree  # What each action was chosen from.
    action: Tensor  # `[B, T]` integers from 0 for a Discrete space, or `[B, T, size]` floats in [-1, 1] for a Box.
    reward: Tensor  # `[B, T]`: the env's reward, after any hook. It is never normalised.
    next_observation: Tree  # Where each action led, also at the end of an episode.
    terminated: Tensor  # `[B, T]`: whether the episode reached a final state.
    truncated: Tensor  # `[B, T]`: whether the episode was cut short.
    mask: Tensor  # `[B, T]`: true for a real step, and false for padding.
    fresh: bool = False  # Whether the steps were just played and are seen only once, as in a rollout.
    signals: Any = None  # `[B, T, S]`: the rewards that the agent learns from, one for each of S reward signals.
    weight: Tensor | None = None  # `[B]`: the importance weights of a prioritised buffer, and otherwise None.
    slot: Tensor | None = None  # `[B]`: where a prioritised buffer keeps each window's first step.
    upcoming: Tree = None  # `[B, ...]`: the observation after a rollout's last step.
    columns: Any = None  # Further `[B, T, ...]` values by name, such as a segment's `return_to_go`, or None.
    sequences: Any = None  # In replay with memory, the columns of whole sequences, from burn-in to last window.

    def without_masks(self) -> "Batch":
        return self._replace(**{name: shown[OWN] for name in _OBSERVATIONS if (shown := getattr(self, name))})


class Update(NamedTuple):
    """What an agent's `learn` returns."""

    metrics: dict[str, Tensor]  # Detached scalars, which are logged under `agent/`.
    td_error: Tensor | None = None  # `[B]`: each window's error, for a prioritised buffer.
    gradient_steps: int = 1  # The number of gradient steps that were taken.
