"""Gradient steps and target networks that can be part of a pure tensor step."""

import copy
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from longrein.core.component import Context
from longrein.core.state import Stateful
from longrein.networks.normalizer import Normalizer

_BETA1, _BETA2 = 0.9, 0.999


class Optimizer(Stateful):
    """Adam with gradient clipping and decoupled weight decay, equal to `torch.optim.AdamW`.

    On small networks `torch.optim` spends most of a step on bookkeeping. This class calls the same fused
    kernel directly, and keeps gradients out of `.grad`, so there is nothing to zero.
    """

    transient = ("_parameters", "_lr")

    def __init__(
        self,
        context: Context,
        parameters: Iterable[Tensor],
        lr: float | str,
        max_grad_norm: float | None = None,
        weight_decay: float = 0.0,
        eps: float = 1e-8,
    ) -> None:
        self._parameters = list(parameters)
        self._lr = context.scheduled(lr)
        self.max_grad_norm, self.weight_decay, self.eps = max_grad_norm, weight_decay, eps
        self.count = torch.zeros((), device=context.device)
        self.means = [torch.zeros_like(parameter) for parameter in self._parameters]
        self.squares = [torch.zeros_like(parameter) for parameter in self._parameters]

    def minimize(self, loss: Tensor) -> None:
        """Take one step down the gradient of `loss`."""
        gradients = torch.autograd.grad(loss, self._parameters)
        with torch.no_grad():
            self.count.add_(1)
            excess = None
            if self.max_grad_norm is not None:
                norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
                excess = (norm / self.max_grad_norm).clamp(min=1)
            # The kernel walks raw memory, and writes the clipped gradients back.
            torch._fused_adamw_(
                self._parameters,
                [gradient.contiguous() for gradient in gradients],
                self.means,
                self.squares,
                [],
                [self.count] * len(gradients),
                lr=self._lr,
                beta1=_BETA1,
                beta2=_BETA2,
                weight_decay=self.weight_decay,
                eps=self.eps,
                amsgrad=False,
                maximize=False,
                grad_scale=excess,
            )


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
        self.follow(1.0)

    def forward(self, *inputs: object) -> Tensor:
        return self.network.forward(*inputs)

    def follow(self, tau: float) -> None:
        """Move the share `tau` of the way to the online network."""
        if self._own:
            with torch.no_grad():
                if tau == 1:
                    torch._foreach_copy_(self._own, self._online)
                else:
                    torch._foreach_lerp_(self._own, self._online, tau)
