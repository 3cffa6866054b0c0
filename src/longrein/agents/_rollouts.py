"""The step that on-policy agents with a critic share: from trajectories to advantages."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from longrein.core import returns
from longrein.core.experience import Batch
from longrein.core.heads import Heads
from longrein.core.tree import Tree
from longrein.networks.encoder import Encoder, flatten


class Samples(NamedTuple):
    """A batch's steps in one flat list of `N = B * T`."""

    observation: Tree
    action: Tensor
    advantage: Tensor  # [N], combined over heads
    value: Tensor  # [N, S]: the critic's, before the update
    target: Tensor  # [N, S], for the critic
    share: Tensor  # [N]: sums to 1, and is 0 for padding


@torch.no_grad()
def estimate(
    batch: Batch, heads: Heads, encoder: Encoder, critic: nn.Module, gae_lambda: float, standardize: bool
) -> Samples:
    """Estimate an advantage per reward signal, then combine them."""
    values = critic(encoder.windows(batch.observation))  # [B, T, S]
    next_values = critic(encoder.windows(batch.next_observation))
    if not heads.all_episodic:
        onward = torch.cat([values[:, 1:], critic(encoder(batch.upcoming)).unsqueeze(1)], 1)
        next_values = torch.where(heads.episodic, next_values, onward)
    advantages = returns.advantages(batch, heads, values, next_values, gae_lambda).flatten(0, 1)
    mask, advantage = batch.mask.flatten(), heads.combine(advantages)
    return Samples(
        observation=flatten(batch.observation),
        action=flatten(batch.action),
        advantage=returns.standardize(advantage, mask) if standardize else advantage,
        value=values.flatten(0, 1),
        target=advantages + values.flatten(0, 1),
        share=mask / mask.sum(),
    )
