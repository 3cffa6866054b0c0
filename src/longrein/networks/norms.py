"""Norms that PyTorch lacks, and the biases that a batch norm cancels."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from longrein.networks.modes import WhileLearning

_UNIT = "has_unit_rows"


class BatchRenorm(nn.BatchNorm1d):
    """Batch renormalisation (Ioffe, 2017) with CrossQ's limits. For the first `warmup` batches it is batch norm."""

    warmup, most_scale, most_shift = 100_000, 3.0, 5.0
    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return super().forward(x)
        with torch.no_grad():
            spread, is_warm = (self.running_var + self.eps).sqrt(), self.num_batches_tracked >= self.warmup
            scale = ((x.var(0, correction=0) + self.eps).sqrt() / spread).clamp(1 / self.most_scale, self.most_scale)
            shift = ((x.mean(0) - self.running_mean) / spread).clamp(-self.most_shift, self.most_shift)
            scale, shift = torch.where(is_warm, scale, 1.0), shift * is_warm
        return (super().forward(x) - self.bias) * scale + shift * self.weight + self.bias


def cancels_biases(regularizer: nn.Sequential) -> bool:
    """Whether a regularizer begins with a batch norm, which cancels the bias of the layer before it.

    If dropout comes first, the bias differs between samples, and so has an effect.
    """
    first = next(iter(regularizer), None)
    return isinstance(first, WhileLearning) and isinstance(first.module, nn.BatchNorm1d)


def freeze_bias(layer: nn.Module) -> None:
    """Stop training a bias that a batch norm cancels, along with its noise scale in a noisy layer.

    Its gradient is rounding error alone, which Adam would scale up to full steps. It stays a parameter, because the
    running mean of a stored network includes it."""
    for name, weight in layer.named_parameters(recurse=False):
        if name in ("bias", "bias_sigma"):
            weight.requires_grad_(False)
            vars(layer)["has_a_frozen_bias"] = True


def has_frozen_biases(network: nn.Module) -> bool:
    return any(hasattr(layer, "has_a_frozen_bias") for layer in network.modules())


def give_unit_rows(layers: Iterable[nn.Linear]) -> None:
    """Scale each unit's incoming weights to length 1, and have our optimisers keep them so (Lyle et al., 2024)."""
    for layer in layers:
        setattr(layer.weight, _UNIT, True)
        constrain([layer.weight])


def constrain(weights: Iterable[Tensor]) -> None:
    for weight in filter(is_constrained, weights):
        weight.detach().copy_(constrained(weight))


def is_constrained(weight: Tensor) -> bool:
    return hasattr(weight, _UNIT) and weight.requires_grad


def constrained(weight: Tensor) -> Tensor:
    rows = weight.detach()
    return rows * rows.square().sum(1, keepdim=True).clamp_min(1e-24).rsqrt() if is_constrained(weight) else rows
