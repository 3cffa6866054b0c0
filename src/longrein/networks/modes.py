"""Switching dropout and batch norms between training and evaluation mode."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import nn

from longrein.compiler.watching import hook_count
from longrein.store import user_code

_DROPOUTS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout)
MODAL = (*_DROPOUTS, nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
_INERT = (nn.Linear, nn.Conv2d, nn.LayerNorm, nn.ReLU, nn.Flatten, nn.MaxPool2d, nn.Sequential, nn.ModuleList)


class WhileLearning(nn.Module):
    """Keeps `module` in evaluation mode, except in a forward pass that records gradients.

    So acting, evaluating and computing targets neither drop units nor move a batch norm's statistics. Layers that are
    in evaluation mode from the start, as a frozen backbone's are, stay in it.
    """

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        self.fixed = frozenset(name for name, part in module.named_modules() if not part.training)
        self._rest()

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        self._rest()
        return self

    def forward(self, x: Any) -> Any:
        if not (self.training and torch.is_grad_enabled()):
            return self.module(x)
        self.module.train()
        for name in self.fixed:
            self.module.get_submodule(name).training = False
        try:
            return self.module(x)
        finally:
            self._rest()

    def switched(self) -> list[nn.Module]:
        return [part for name, part in self.module.named_modules() if name not in self.fixed]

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


def is_inert(network: nn.Module) -> bool:
    """Whether acting with a network is known to draw no random numbers, and to change nothing."""
    resting = {part for each in network.modules() if isinstance(each, WhileLearning) for part in each.modules()}
    parts = [type(part) for part in network.modules() if not (type(part) in MODAL and part in resting)]
    return not hook_count(network) and all(cls in _INERT or user_code.is_stock(cls.__module__) for cls in parts)
