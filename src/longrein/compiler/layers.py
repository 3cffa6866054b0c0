"""Calling small networks with less of `nn.Module`'s overhead, which is half of their time. The same operations run."""

import inspect
from typing import Any

from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.module import _has_any_global_hook


class Module(nn.Module):
    """An `nn.Module` that finds a layer or a buffer five times as fast if its class body annotates the name."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in inspect.get_annotations(cls):
            if not hasattr(cls, name):
                setattr(cls, name, _Registered(name))


class _Registered:
    """Looks in a module's registries. `nn.Module` does so only once the usual lookup has raised an error."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, module: Any, cls: Any = None) -> Any:
        try:
            return module._modules[self._name] if self._name in module._modules else module._buffers[self._name]
        except KeyError:
            raise AttributeError(self._name) from None


def call(layer: Any, x: Tensor) -> Tensor:
    """Return `layer(x)`, skipping the overhead of `nn.Module` for a plain linear layer without hooks."""
    if type(layer) is not nn.Linear or "forward" in vars(layer) or _has_any_global_hook():
        return layer(x)
    if layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks or layer._backward_pre_hooks:
        return layer(x)
    return functional.linear(x, parameter(layer, "weight"), parameter(layer, "bias"))


def parameter(module: nn.Module, name: str) -> Any:
    """`getattr(module, name)`, faster if that is a parameter."""
    return module._parameters[name] if name in module._parameters else getattr(module, name)
