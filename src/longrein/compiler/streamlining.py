"""Calling layers without what `nn.Module` spends on hooks and on finding attributes."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn


@contextmanager
def streamlined(networks: Iterable[nn.Module]) -> Iterator[None]:
    """For a block in which the networks are not edited and have no hooks. The very same operations run."""
    modules = [module for network in networks for module in network.modules()]
    for module in modules:
        vars(module).update(shortcuts(module))
    try:
        yield
    finally:
        for module in modules:
            for name in shortcuts(module):
                vars(module).pop(name, None)


def shortcuts(module: nn.Module) -> dict[str, Any]:
    """The plain attributes that a module has in such a block. None of them is state."""
    return {**module._modules, **module._parameters, "_compiled_call_impl": module.forward}
