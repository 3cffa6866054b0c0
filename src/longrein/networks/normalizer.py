"""Observation normalisation that is part of the network, and so of every saved policy."""

import torch
from torch import Tensor

from longrein.compiler.layers import Module
from longrein.core.arrays import Array
from longrein.core.moments import RunningMoments
from longrein.core.state.strictly import entry, require_entries

_WIDE = (torch.float64, torch.int64, torch.int32, torch.uint64, torch.uint32)
_TINY = 1e-30  # so that the scale is finite in float32


class Normalizer(Module):
    """Standardises observations by their running mean and variance.

    Statistics accumulate as steps arrive, but take effect only at `publish`, after an update. So an on-policy update
    sees the very inputs that the policy acted on.

    The result depends on neither the unit nor the origin of an entry. One that has never varied is 0.
    """

    mean: Tensor
    scale: Tensor
    centres_in_float64 = True  # It is false for a policy stored before format 3, which rounds to float32 first.

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("scale", torch.ones(size))
        self._moments = RunningMoments((size,))
        self._published = 0

    @property
    def moments(self) -> RunningMoments:
        return self._moments

    @property
    def has_published(self) -> bool:
        return self._published > 0

    def forward(self, x: Tensor) -> Tensor:
        """Standardise inputs of any dtype to float32. Wide types are centred first, so a timestamp keeps its digits."""
        if x.dtype in _WIDE and self.centres_in_float64:
            centred = (x.double() - self.mean).float()
        else:
            centred = x.float() - self.mean.float()
        return (centred * self.scale).clamp(-10, 10)

    def accumulate(self, rows: Array) -> None:
        self._moments.add(rows.reshape(len(rows), -1))

    def publish(self) -> None:
        if self._published != self._moments.count:
            self._published, moments = self._moments.count, self._moments.pooled()
            deviation = moments.variance**0.5
            scale = (deviation > 0) / deviation.clip(_TINY)
            for own, new in ((self.mean, moments.mean), (self.scale, scale)):
                own.copy_(torch.as_tensor(new), non_blocking=True)

    def get_extra_state(self) -> dict:
        return {"moments": self._moments.state_dict(), "published": self._published}

    def set_extra_state(self, state: dict) -> None:
        require_entries(state, ["moments", "published"])
        with entry("moments"):
            self._moments.load_state_dict(state["moments"])
        self._published = state["published"]
