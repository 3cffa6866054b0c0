"""The torsos that can take the place of a plain multilayer perceptron."""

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
