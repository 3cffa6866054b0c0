"""A torso of residual blocks."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from torch import Tensor, nn

from longrein.networks.network import Network
from longrein.networks.norms import cancels_biases, freeze_bias


class Residual(Network):
    """A linear layer, then a block for each width. A block adds two layers of that width to its input, which is
    projected where the width changes. The regularizer stands before each block's layers, and at the end."""

    def torso(self, inputs: int, hidden: Sequence[int], activation: Callable[[Tensor], Tensor]) -> nn.Module:
        layers: list[nn.Module] = []
        for before, width in pairwise([inputs, *hidden]):
            if before != width or not layers:
                layers.append(nn.Linear(before, width))
            layers.append(_Block(width, activation, self.regularizer(width)))
        last = self.regularizer(hidden[-1]) if hidden else nn.Sequential()
        if cancels_biases(last):  # What these layers add to the running sum is read only through a regularizer.
            for layer in layers:
                freeze_bias(layer.second if isinstance(layer, _Block) else layer)
        return nn.Sequential(*layers, *last)


class _Block(nn.Module):
    def __init__(self, width: int, activation: Callable[[Tensor], Tensor], regularizer: nn.Module) -> None:
        super().__init__()
        self.regularizer, self._activation = regularizer, activation
        self.first, self.second = nn.Linear(width, width), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self._activation(self.first(self.regularizer(x))))
