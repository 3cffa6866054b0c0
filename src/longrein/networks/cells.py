"""Recurrent cells. Unlike PyTorch's, they leave `inputs` to the caller, who applies it to all steps at once."""

import torch
from torch import Tensor, nn

from longrein.networks.mlp import orthogonal


class _Cell(nn.Module):
    """Maps `inputs(x)` and a `[B, state_size]` state to the next state, whose first `size` entries are the output."""

    gates: int
    states: int

    def __init__(self, inputs: int, size: int, span: int) -> None:
        super().__init__()
        self.size, self.state_size, self._span = size, size * self.states, span
        self.inputs, self.recurrent = nn.Linear(inputs, self.gates * size), nn.Linear(size, self.gates * size)
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draw new weights. The gate that keeps the state starts with time scales of up to the span (Tallec and
        Ollivier, 2018)."""
        self.inputs.reset_parameters()
        orthogonal(self.recurrent, 1.0)
        self.inputs.bias[self.size : 2 * self.size].uniform_(1, max(self._span, 2)).log_()


class GRU(_Cell):
    """The gated recurrent unit (Cho et al., 2014)."""

    gates, states = 3, 1

    def forward(self, given: Tensor, state: Tensor) -> Tensor:
        (gates, new), (own_gates, own_new) = (part.split(2 * self.size, -1) for part in (given, self.recurrent(state)))
        reset, keep = (gates + own_gates).sigmoid().chunk(2, -1)
        return torch.addcmul(new, reset, own_new).tanh().lerp(state, keep)


class LSTM(_Cell):
    """Long short-term memory (Hochreiter and Schmidhuber, 1997), with a forget gate."""

    gates, states = 4, 2

    def forward(self, given: Tensor, state: Tensor) -> Tensor:
        output, cell = state.chunk(2, -1)
        write, keep, new, read = (given + self.recurrent(output)).chunk(4, -1)
        cell = torch.addcmul(keep.sigmoid() * cell, write.sigmoid(), new.tanh())
        return torch.cat([read.sigmoid() * cell.tanh(), cell], -1)


CELLS = {"gru": GRU, "lstm": LSTM}
