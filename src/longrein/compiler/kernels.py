"""Operations on many tensors at once. PyTorch's fastest ones are private, so each has a public fallback."""

import functools
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

log = logging.getLogger(__name__)

_NEGLIGIBLE = 1e-33  # A dead unit's moments would decay into denormal numbers, on which many processors are slow.


class Adam(NamedTuple):
    """AdamW on one flat tensor of weights. `steps` includes the step that is about to be taken."""

    weights: Tensor
    mean: Tensor
    square: Tensor
    steps: Tensor
    lr: Tensor
    betas: tuple[float, float]
    eps: float
    weight_decay: float


class PublicKernels:
    """The kernels in PyTorch's public operations, which a compiler can also fuse with their neighbours."""

    def gradients(self, loss: Tensor, weights: Sequence[Tensor]) -> Sequence[Any]:
        """Each weight's gradient, or None if the loss does not depend on it."""
        return torch.autograd.grad(loss, weights, allow_unused=True)

    def flatten(self, tensors: Sequence[Tensor]) -> Tensor:
        return torch.cat([tensor.reshape(-1) for tensor in tensors])

    def copy(self, targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
        for target, source in zip(targets, sources, strict=True):
            target.copy_(source)

    def lerp(self, targets: Sequence[Tensor], sources: Sequence[Tensor], share: float) -> None:
        for target, source in zip(targets, sources, strict=True):
            target.lerp_(source, share)

    def adam(self, adam: Adam, gradient: Tensor, excess: Tensor | None) -> None:
        """One step along `gradient / excess`."""
        weights, mean, square, steps, lr, betas, eps, weight_decay = adam
        gradient = gradient if excess is None else gradient / excess
        for moment, new, beta in zip((mean, square), (gradient, gradient.square()), betas, strict=True):
            moved = moment.lerp(new, 1 - beta)
            moment.copy_(moved.masked_fill(moved.abs() < _NEGLIGIBLE, 0))
        first, second = (-torch.expm1(steps * math.log(beta)) if beta else torch.ones_like(steps) for beta in betas)
        # Stacking the two factors makes the compiler compute them once, and not for every weight.
        step_size, unbias = torch.stack([lr / first, second.rsqrt()])
        change = mean / (square.sqrt() * unbias + eps) * step_size
        weights.sub_(change + weights * (lr * weight_decay) if weight_decay else change)


class _PrivateKernels(PublicKernels):
    def gradients(self, loss: Tensor, weights: Sequence[Tensor]) -> Sequence[Any]:
        if loss.ndim:  # The public function raises a clear error for a loss that is not a scalar.
            return super().gradients(loss, weights)
        return torch.autograd.Variable._execution_engine.run_backward(
            (loss,), (torch.ones_like(loss),), False, False, (*weights,), allow_unreachable=True, accumulate_grad=False
        )

    def flatten(self, tensors: Sequence[Tensor]) -> Tensor:
        return torch._C._nn.flatten_dense_tensors([*tensors])

    def copy(self, targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
        torch._foreach_copy_([*targets], [*sources])

    def lerp(self, targets: Sequence[Tensor], sources: Sequence[Tensor], share: float) -> None:
        torch._foreach_lerp_([*targets], [*sources], share)

    def adam(self, adam: Adam, gradient: Tensor, excess: Tensor | None) -> None:
        weights, mean, square, steps, lr, betas, eps, weight_decay = adam
        torch._fused_adamw_(
            [weights],
            [gradient.contiguous()],
            [mean],
            [square],
            [],
            [steps],
            lr=lr,
            beta1=betas[0],
            beta2=betas[1],
            weight_decay=weight_decay,
            eps=eps,
            amsgrad=False,
            maximize=False,
            grad_scale=excess,
        )


PUBLIC, _PRIVATE = PublicKernels(), _PrivateKernels()


def best(device: torch.device) -> PublicKernels:
    """Return the private kernels if they give the same results on this device as the public ones, and else those."""
    if device.type == "meta":  # It has no values to compare.
        return PUBLIC
    try:
        found, expected = (Trial(kernels, device).run() for kernels in (_PRIVATE, PUBLIC))
        cause = None if torch.allclose(found, expected, atol=1e-5) else "they give other values"
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".strip().splitlines()[0]
    if cause:
        _notify(cause)
    return PUBLIC if cause else _PRIVATE


class Trial:
    """A small but complete update, with gradients, clipping, an optimiser's step and a target network."""

    def __init__(self, kernels: PublicKernels, device: torch.device) -> None:
        self._kernels, self.inputs = kernels, torch.linspace(-1, 2, 10, device=device).view(2, 5)
        weights, one = torch.linspace(1, -1, 18, device=device), torch.ones((), device=device)
        self._adam = Adam(weights, weights * 0, weights * 0, one * 0, one * 0.1, (0.9, 0.999), 1e-8, 0.1)
        self._parameters = [part.detach().requires_grad_() for part in (weights[:15].view(5, 3), weights[15:])]
        self._targets = [torch.zeros_like(part) for part in self._parameters]

    @torch.enable_grad()
    def step(self, inputs: Tensor) -> Tensor:
        kernels, (weight, bias) = self._kernels, self._parameters
        loss = torch.addmm(bias, inputs, weight).tanh().square().mean()
        gradient = kernels.flatten(kernels.gradients(loss, self._parameters))
        with torch.no_grad():
            self._adam.steps.add_(1)
            kernels.adam(self._adam, gradient, gradient.norm() + 1)
            kernels.lerp(self._targets, self._parameters, 0.25)
        return loss.detach()

    def run(self, step: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """Take two steps, and return their losses and the state as one tensor. `step` replaces this object's own."""
        with torch.no_grad():
            self._kernels.copy(self._targets, self._parameters)
        losses = [(step or self.step)(self.inputs) for _ in range(2)]
        return PUBLIC.flatten([*losses, *self._adam[:4], *self._targets])


@functools.cache
def _notify(cause: str) -> None:
    log.warning(f"PyTorch's fused kernels do not work here ({cause}). Using its public operations, which are slower.")


def processor() -> str:
    """Return the processor's maker, by which maths libraries choose their code even for the same instruction set."""
    name = str(torch.cpu.get_capabilities().get("cpu_name", ""))
    return next(iter(name.split()), "unknown")
