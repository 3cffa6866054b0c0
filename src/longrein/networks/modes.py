"""When dropout and batch statistics are at work."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import nn

MODAL = (
    nn.Dropout,
    nn.Dropout1d,
    nn.Dropout2d,
    nn.Dropout3d,
    nn.AlphaDropout,
    nn.BatchNorm1d,
    nn.BatchNorm2d,
    nn.BatchNorm3d,
)


class WhileLearning(nn.Module):
    """Keeps `module` in evaluation mode, except in a forward pass that gradients will follow. So acting,
    evaluating and working out targets neither drop units nor move a batch norm's statistics."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        self._rest()

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        self._rest()
        return self

    def forward(self, x: Any) -> Any:
        if not (self.training and torch.is_grad_enabled()):
            return self.module(x)
        self.module.train()
        try:
            return self.module(x)
        finally:
            self._rest()

    def _rest(self) -> None:
        for part in self.module.eval().modules():
            if hasattr(part, "follows_the_policy"):
                part.training = self.training


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Evaluation mode for a block. Each layer then goes back to the mode that it had."""
    training = [part for part in module.modules() if part.training]
    module.eval()
    try:
        yield
    finally:
        for part in training:
            part.training = True
