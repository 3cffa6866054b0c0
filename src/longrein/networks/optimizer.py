"""Gradient steps and target networks that can be part of a pure tensor step."""

import copy
import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from longrein.core.component import Context
from longrein.core.state import Stateful
from longrein.networks.normalizer import Normalizer

_BETA1, _BETA2 = 0.9, 0.999


class Optimizer(Stateful):
    """Adam with gradient clipping and decoupled weight decay, equal to `torch.optim.AdamW`.

    On small networks `torch.optim` spends most of a step on bookkeeping. This class moves the parameters into
    one flat tensor, of which they become views, and calls the same fused kernel on that. So a parameter can
    belong to one optimizer only, and must be on its device already. Gradients never reach `.grad`.
    """

    transient = ("_parameters", "_flat", "_lr", "_one", "_max_norm", "_compiled")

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
        self._compiled = context.compile
        self._lr = context.scheduled(lr)
        # Tensors, because PyTorch would convert a Python number anew in every step.
        self._one = torch.ones((), device=context.device)
        self._max_norm = None if max_grad_norm is None else self._one * max_grad_norm
        self.weight_decay, self.eps = weight_decay, eps
        self.count = torch.zeros((), device=context.device)
        self.mean, self.square = torch.zeros_like(self._flat), torch.zeros_like(self._flat)

    def minimize(self, loss: Tensor) -> None:
        """Take one step down the gradient of `loss`."""
        gradient = torch._C._nn.flatten_dense_tensors([*torch.autograd.grad(loss, self._parameters)])
        excess = None
        if self._max_norm is not None:
            excess = torch.linalg.vector_norm(gradient).div_(self._max_norm).clamp_min_(self._one)
        self.count.add_(self._one)
        if self._compiled:
            self._adam(gradient if excess is None else gradient / excess)
            return
        torch._fused_adamw_(
            [self._flat],
            [gradient.contiguous()],
            [self.mean],
            [self.square],
            [],
            [self.count],
            lr=self._lr,
            beta1=_BETA1,
            beta2=_BETA2,
            weight_decay=self.weight_decay,
            eps=self.eps,
            amsgrad=False,
            maximize=False,
            grad_scale=excess,
        )

    def _adam(self, gradient: Tensor) -> None:
        """What the fused kernel does, spelled out so that a compiler can fuse it with its neighbours."""
        self.mean.lerp_(gradient, 1 - _BETA1)
        self.square.lerp_(gradient.square(), 1 - _BETA2)
        first, second = (-torch.expm1(self.count * math.log(beta)) for beta in (_BETA1, _BETA2))
        # Stacked, the two factors are worked out once. The compiler would otherwise do so for every weight.
        step_size, unbias = torch.stack([self._lr / first, second.rsqrt()])
        change = self.mean / (self.square.sqrt() * unbias + self.eps) * step_size
        self._flat.sub_(change + self._flat * (self._lr * self.weight_decay) if self.weight_decay else change)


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
