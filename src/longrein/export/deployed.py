"""A saved policy as a module of tensors alone: raw observations in, actions that the env accepts out."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from longrein.core import tree
from longrein.core.spaces import MASK, Spaces
from longrein.core.tree import Tree
from longrein.networks.recurrent import FEATURES, MEMORY, Recurrent
from longrein.runs.saved_policy import SavedPolicy

REWARD = "reward"


class _EnvActions(nn.Module):
    """Does the action conversions of `core.actions` on tensors. Discrete parts of a flat action have scale 1."""

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        actions, space = spaces.actions, spaces.action
        self._shape, self._continuous = actions.shape, actions.kind in ("continuous", "mixed")
        self._dtype, self._nested = _torch_dtype(space), spaces.nested
        if self._continuous:
            box = getattr(actions, "continuous", actions)
            starts = space.low.ravel()[: getattr(actions, "count", 0)].astype(actions.dtype)
            self._offset, self._scale = (
                torch.tensor(np.append(*pair)) for pair in ((starts, box.centre), (starts * 0 + 1, box.scale))
            )
            self._low, self._high = (torch.tensor(getattr(space, end).astype(actions.dtype)) for end in ("low", "high"))
        else:
            self._offset = torch.tensor(actions.to_stored(np.zeros(actions.shape, np.int64)).astype(np.int64))

    def to_env(self, action: Tensor) -> Tensor:
        if not self._continuous:
            return (action + self._offset).to(self._dtype)
        stored = (action * self._scale + self._offset).reshape(-1, *self._shape)
        return _cast(stored.maximum(self._low).minimum(self._high), self._dtype)

    def parts(self, flat: Tensor) -> list[Tensor]:
        return (
            tree.leaves(self._nested.nest(flat, lambda part, leaf: _cast(part, _torch_dtype(leaf))))
            if self._nested
            else [flat]
        )

    def to_agent(self, window: Tensor) -> Tensor:
        if not self._continuous:
            return window.long() - self._offset
        return ((window.reshape(*window.shape[:2], -1) - self._offset) / self._scale).float()


class Deployed(nn.Module):
    """The module that is exported. `layout` is the tree of the policy's inputs, with an input's index at each leaf."""

    def __init__(self, policy: SavedPolicy, layout: Tree, windowed: bool) -> None:
        super().__init__()
        self.network, self.actions = policy.network, _EnvActions(policy.spaces)
        self._layout, self._windowed, self._masked = layout, windowed, policy.spaces.masked

    def forward(self, leaves: list[Tensor]) -> list[Tensor]:
        inputs = tree.apply(leaves.__getitem__, self._layout)
        if self._windowed:
            inputs["action"] = self.actions.to_agent(inputs["action"])
        if self._masked:
            observation = inputs["observation"] if self._windowed else inputs
            observation[MASK] = observation[MASK].bool()
        if isinstance(self.network.encoder, Recurrent):
            return self._recurrent_step(self.network.encoder, inputs)
        return self.actions.parts(self.actions.to_env(self.network(inputs)))

    def _recurrent_step(self, encoder: Recurrent, inputs: Tree) -> list[Tensor]:
        """Return the action and the next state. The state holds that action, whose reward comes with the next call."""
        state, begun = inputs[MEMORY][:, :-2], inputs[MEMORY][:, -1:]
        reward = inputs.get(REWARD, begun[:, 0] * 0)
        advanced = encoder.advance(inputs | {MEMORY: torch.cat([state, reward[:, None] * begun, begun], -1)})
        action = self.actions.to_env(self.network(inputs | {FEATURES: advanced[:, : encoder.size]}))
        played = self.actions.to_agent(action[:, None])[:, 0]
        return [*self.actions.parts(action), encoder.left(advanced, played, reward * 0)]


def _torch_dtype(space: Any) -> torch.dtype:
    return torch.from_numpy(np.zeros(0, space.dtype)).dtype


def _cast(values: Tensor, dtype: torch.dtype) -> Tensor:
    return (values.round() if values.is_floating_point() and not dtype.is_floating_point else values).to(dtype)
