"""Stepping a batched env that gives tensors, without copying any of them to the host."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from longrein.core import arrays, tree
from longrein.core.spaces import Spaces
from longrein.core.tree import Tree
from longrein.envs import last_observations
from longrein.envs.checking import call_step, put_checked
from longrein.envs.tensor_env import TensorBatch
from longrein.envs.vector import Outcome
from longrein.errors import EnvError

if TYPE_CHECKING:
    from longrein.envs.batched import BatchedEnvs


class PureEnvs:
    """`DeviceEnvs` for a `TensorEnv`."""

    is_pure = True

    def __init__(self, host: "BatchedEnvs", batch: TensorBatch) -> None:
        self._batch, self._nested, self.note_position = batch, host.spaces().nested, host.note_position

    def draw(self, steps: int) -> np.ndarray:
        return self._batch.draw(steps, 2)

    def step(self, observation: Tree, action: Tensor, noise: Any) -> Outcome:
        action = self._nested.nest(action) if self._nested else action
        after, reward, terminated, truncated, upcoming = self._batch.advance(action, noise)
        return Outcome(after, reward.double(), terminated, truncated, (), upcoming)  # type: ignore[arg-type]

    def account(self, action: np.ndarray, outcome: Outcome) -> None:
        """Nothing is left to do, since the env's state is all in its tensors."""


class SimulatorEnvs:
    """`DeviceEnvs` for a simulator that resets in the same step.

    An outcome's info is a list with the simulator's one dict, which the caller must copy before the next step.
    """

    is_pure = False

    def __init__(self, host: "BatchedEnvs", env: Any, its_device: torch.device, device: torch.device) -> None:
        self._host, self._env, self._its_device, self._device = host, env, its_device, device
        self._spaces: Spaces = host.spaces()
        self._count, self.account, self.note_position = env.num_envs, host.account, host.note_position

    def draw(self, steps: int) -> np.ndarray:
        return np.zeros((steps, 0), np.float32)

    def step(self, observation: Tree, action: Tensor, noise: Any) -> Outcome:
        nested, action = self._spaces.nested, action.to(self._its_device, copy=True)
        try:
            shown, *columns, info = call_step(self._env.step, nested.nest(action) if nested else action)
            names, dtypes = ("reward", "terminated", "truncated"), (float, bool, bool)
            reward, terminated, truncated = map(self._column, columns, names, dtypes)
            upcoming, final = self._observation(shown, "observation"), last_observations.in_info(info)
            if final is None or self._host.ends_on_previous:
                last = observation
            elif last_observations.has_holes(final):
                last = self._from_single_rows(final, terminated | truncated)
            else:
                last = self._observation(final, "final observation")
        except EnvError as error:
            raise EnvError(f"{error}.") from None
        after = tree.where(terminated | truncated, last, upcoming)
        return Outcome(after, reward, terminated, truncated, [info], upcoming)

    def _observation(self, values: Tree, what: str) -> Tree:
        """Copy a batch of observations. One in any other form than the space's goes through the host's checks."""
        layout = self._spaces.layout
        try:
            is_regular = all(tree.leaves(tree.apply(self._fits, layout, values)))
        except (LookupError, TypeError, ValueError):
            is_regular = False
        if not is_regular:
            put_checked(checked := self._spaces.new_observations(self._count), slice(None), values, layout, what)
            values = tree.apply(torch.from_numpy, checked)
        return tree.apply(lambda space, leaf: self._copied(leaf, space.dtype), layout, values)

    def _fits(self, space: Any, leaf: Any) -> bool:
        if not (isinstance(leaf, Tensor) and leaf.shape == (self._count, *space.shape)):
            return False
        return space.dtype.kind == "f" or leaf.dtype == getattr(torch, space.dtype.name)

    def _from_single_rows(self, final: Any, ended: Tensor) -> Tree:
        batch = self._spaces.new_observations(self._count)
        for row in ended.nonzero()[:, 0].tolist():
            put_checked(batch, row, final[row], self._spaces.layout, "final observation")
        return self._observation(tree.apply(torch.from_numpy, batch), "final observation")

    def _column(self, values: Any, what: str, dtype: type) -> Any:
        if not (isinstance(values, Tensor) and values.numel() == self._count):
            values = torch.from_numpy(self._host.column(values, what, dtype))
        return values.detach().reshape(-1).to(self._device, torch.bool if dtype is bool else torch.float64, copy=True)

    def _copied(self, leaf: Tensor, dtype: Any) -> Tensor:
        return arrays.cast(leaf.detach().to(self._device), np.dtype(dtype), copy=True)
