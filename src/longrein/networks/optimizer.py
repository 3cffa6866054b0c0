"""Gradient steps and target networks that can be part of a pure tensor step."""

import copy
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from longrein.compiler import kernels
from longrein.core.component import Context
from longrein.core.state import Stateful
from longrein.networks.normalizer import Normalizer

_BETAS = (0.9, 0.999)


class Optimizer(Stateful):
    """Adam with gradient clipping and decoupled weight decay, equal to `torch.optim.AdamW`.

    On small networks `torch.optim` spends most of a step on bookkeeping. This class moves the parameters into
    one flat tensor, of which they become views, and calls the same fused kernel on that. So a parameter can
    belong to one optimizer only, and must be on its device already. Gradients never reach `.grad`.
    """

    transient = ("_parameters", "_flat", "_lr", "_one", "_max_norm", "_kernels")

    def __init__(
        self,
        context: Context,
        parameters: Iterable[Tensor],
        lr: float | str,
        max_grad_norm: float | None = None,
        weight_decay: float = 0.0,
        eps: float = 1e-8,
    ) -> None:
        self._parameters = tuple(parameters)
        self._flat = nn.utils.parameters_to_vector(self._parameters).detach()
        nn.utils.vector_to_parameters(self._flat, self._parameters)
        self._kernels = kernels.PUBLIC if context.compile else kernels.best(context.device)
        self._lr = context.scheduled(lr)
        # Tensors, because PyTorch would convert a Python number anew in every step.
        self._one = torch.ones((), device=context.device)
        self._max_norm = None if max_grad_norm is None else self._one * max_grad_norm
        self.weight_decay, self.eps = weight_decay, eps
        self.count = torch.zeros((), device=context.device)
        self.mean, self.square = torch.zeros_like(self._flat), torch.zeros_like(self._flat)

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        """As in `torch.optim`, but only to be read."""
        return [{"params": list(self._parameters)}]

    def minimize(self, loss: Tensor) -> None:
        """Take one step down the gradient of `loss`."""
        gradient = self._kernels.flatten(torch.autograd.grad(loss, self._parameters))
        excess = None
        if self._max_norm is not None:
            excess = torch.linalg.vector_norm(gradient).div_(self._max_norm).clamp_min_(self._one)
        self.count.add_(self._one)
        adam = kernels.Adam(
            self._flat, self.mean, self.square, self.count, self._lr, _BETAS, self.eps, self.weight_decay
        )
        self._kernels.adam(adam, gradient, excess)


class Target(nn.Module):
    """A frozen copy of a network that trails it. Pass `twin` to use a network already built."""

    def __init__(self, online: nn.Module, twin: nn.Module | None = None) -> None:
        super().__init__()
        if twin is None:
            shared = {id(module): module for module in online.modules() if isinstance(module, Normalizer)}
            twin = copy.deepcopy(online, shared)
        self.network = twin.requires_grad_(False)
        self._own: list[Tensor] = list(twin.parameters())
        self._online: list[Tensor] = list(online.parameters())
        self._kernels = kernels.best(self._own[0].device) if self._own else kernels.PUBLIC
        self.follow(1.0)

    def forward(self, *inputs: object) -> Tensor:
        return self.network.forward(*inputs)

    def follow(self, tau: float) -> None:
        """Move the share `tau` of the way to the online network."""
        if self._own:
            with torch.no_grad():
                if tau == 1:
                    self._kernels.copy(self._own, self._online)
                else:
                    self._kernels.lerp(self._own, self._online, tau)
