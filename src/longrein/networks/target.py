"""Target networks."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from longrein.compiler import kernels
from longrein.compiler.layers import Module
from longrein.networks.normalizer import Normalizer


class Target(Module):
    """A frozen copy of a network that trails its weights and buffers. Call it as you would the original."""

    network: nn.Module
    transient = ("_twins", "_own", "_online", "_counters", "_kernels")

    def __init__(self, online: nn.Module, twin: nn.Module | None = None) -> None:
        super().__init__()
        self._twins: list[tuple[Any, Any]] = []
        self.network = self._twin_of(online) if twin is None else twin
        self._pair_with(online)
        self.follow(1.0)

    def forward(self, *inputs: object) -> Tensor:
        return self.network(*inputs)

    @torch.no_grad()
    def follow(self, tau: float) -> None:
        """Move the share `tau` of the way to the online network."""
        if self._own and tau == 1:
            self._kernels.copy(self._own, self._online)
        elif self._own:
            self._kernels.lerp(self._own, self._online, tau)
        for own, online in self._counters:
            own.copy_(online)

    def track(self, online: nn.Module) -> None:
        """Apply the edits that were made to the online network's layers. A new layer starts as a copy."""
        self._twins = [
            pair for pair in self._twins if not isinstance(pair[0], nn.Module) or _kind(pair[0]) == _kind(pair[1])
        ]
        for original, twin in self._twins:
            if isinstance(original, nn.Module) and original is not twin:
                children = {**dict(original.named_children()), **dict(original.named_parameters(recurse=False))}
                for name in [name for name, _ in twin.named_children() if name not in children]:
                    delattr(twin, name)
                for name, child in children.items():
                    setattr(twin, name, self._twin_of(child, online))
        self.network = self._twin_of(online)
        self._pair_with(online)

    @torch.no_grad()
    def catch_up(self, tensors: list[Tensor]) -> None:
        """Copy those of the online network's tensors that are among `tensors`."""
        chosen = set(map(id, tensors))
        for own, online in [*zip(self._own, self._online, strict=True), *self._counters]:
            if id(online) in chosen:
                own.copy_(online)

    def _twin_of(self, part: Any, within: nn.Module | None = None) -> Any:
        modules = (part if within is None else within).modules()
        shared: list[Any] = [(module, module) for module in modules if isinstance(module, Normalizer)]
        derived = [value for module in getattr(part, "modules", tuple)() for value in vars(module).values()]
        # `deepcopy` refuses tensors that are not leaves of the graph, such as the weights of a pruned layer.
        shared += [
            (value, value.detach().clone()) for value in derived if isinstance(value, Tensor) and not value.is_leaf
        ]
        return copy.deepcopy(part, {id(original): twin for original, twin in [*shared, *self._twins]})

    def _pair_with(self, online: nn.Module) -> None:
        self.network.requires_grad_(False)
        ours, theirs = (module.state_dict(keep_vars=True) for module in (self.network, online))
        pairs = [(ours[name], tensor) for name, tensor in theirs.items() if isinstance(tensor, Tensor)]
        pairs = list({id(own): (own, tensor) for own, tensor in pairs if own is not tensor}.values())
        self._twins = [(module, self.network.get_submodule(name)) for name, module in online.named_modules()]
        self._twins += [(tensor, own) for own, tensor in pairs]
        self._counters = [pair for pair in pairs if not pair[0].is_floating_point()]
        self._own, self._online = ([pair[side] for pair in pairs if pair[0].is_floating_point()] for side in (0, 1))
        self._kernels = kernels.best(self._own[0].device) if self._own else kernels.PUBLIC


def _kind(module: nn.Module) -> tuple[Any, ...]:
    """A layer's class and buffers. Pruning or parametrising it changes these, and its twin must then be copied anew."""
    return type(module), [name for name, _ in module.named_buffers(recurse=False)]
