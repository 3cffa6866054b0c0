"""Losses that agents share, as pure functions of tensors. Each returns one value for every sample."""

import torch
from torch import Tensor

from longrein.core.heads import Heads


def policy_gradient(log_prob: Tensor, advantage: Tensor) -> Tensor:
    """The loss whose gradient is the policy gradient (Williams, 1992)."""
    return -(log_prob * advantage)


def clipped_surrogate(ratio: Tensor, advantage: Tensor, clip: Tensor) -> tuple[Tensor, Tensor]:
    """PPO's loss for the ratio of an action's new probability to its old one, and whether that ratio was clipped."""
    clipped = ratio.clamp(1 - clip, 1 + clip)
    return -torch.minimum(ratio * advantage, clipped * advantage), ratio != clipped


def squared_errors(values: Tensor, target: Tensor, heads: Heads) -> Tensor:
    """The squared error of each reward signal's value, `[N, S]`, weighted by the signal's part in the objective."""
    return heads.weigh((values - target).square())


def approximate_kl(ratio: Tensor, log_ratio: Tensor) -> Tensor:
    """An unbiased estimate of the KL divergence from the old policy to the new one, which is never negative."""
    return ratio - 1 - log_ratio
