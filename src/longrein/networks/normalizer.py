"""Observation normalisation that is part of the network, and so of every saved policy."""

import numpy as np
import torch
from torch import Tensor, nn

from longrein.core.moments import RunningMoments
from longrein.core.state.strictly import entry, require_entries


class Normalizer(nn.Module):
    """Statistics accumulate as steps arrive, but take effect only at `publish`, after an update. So an
    on-policy update sees the very inputs that the policy acted on."""

    mean: Tensor
    scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))
        self._moments = RunningMoments((size,))
        self._published = 0

    @property
    def moments(self) -> RunningMoments:
        return self._moments

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.mean) * self.scale).clamp(-10, 10)

    def accumulate(self, rows: np.ndarray) -> None:
        self._moments.add(rows.reshape(len(rows), -1))

    def publish(self) -> None:
        if self._published != self._moments.count:
            self._published = self._moments.count
            for own, new in ((self.mean, self._moments.mean), (self.scale, (self._moments.variance + 1e-8) ** -0.5)):
                own.copy_(torch.from_numpy(new), non_blocking=True)

    def get_extra_state(self) -> dict:
        return {"moments": self._moments.state_dict(), "published": self._published}

    def set_extra_state(self, state: dict) -> None:
        require_entries(state, ["moments", "published"])
        with entry("moments"):
            self._moments.load_state_dict(state["moments"])
        self._published = state["published"]
