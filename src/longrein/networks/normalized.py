"""A torso that also normalises its input."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from torch import Tensor, nn

from longrein.networks.network import Network
from longrein.networks.norms import cancels_biases, freeze_bias


class Normalized(Network):
    """A torso whose norm stands before the first layer and after each, where it takes the place of the bias."""

    def torso(self, inputs: int, hidden: Sequence[int], activation: Callable[[Tensor], Tensor]) -> nn.Module:
        first = self.regularizer(inputs, dropout=False)
        blocks = [
            _Layer(nn.Linear(before, width, bias=not first), self.regularizer(width), activation)
            for before, width in pairwise([inputs, *hidden])
        ]
        if blocks and cancels_biases(blocks[0].regularizer):  # The bias of the first norm only shifts that layer.
            for norm in first.modules():
                freeze_bias(norm)
        return nn.Sequential(first, *blocks)


class _Layer(nn.Module):
    def __init__(self, linear: nn.Module, regularizer: nn.Sequential, activation: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.linear, self.regularizer, self._activation = linear, regularizer, activation

    def forward(self, x: Tensor) -> Tensor:
        return self._activation(self.regularizer(self.linear(x)))
