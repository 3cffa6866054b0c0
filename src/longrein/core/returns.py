"""Returns and advantages, per reward signal, as pure functions of labelled windows."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from longrein.core import tree, world
from longrein.core.experience import Batch
from longrein.core.heads import Heads
from longrein.core.tree import Tree


class Transitions(NamedTuple):
    """Windows folded into single steps. The TD target is `reward + discount * value(next_observation)`."""

    observation: Tree  # `[B, ...]`: each window's first observation.
    action: Tensor  # `[B, ...]`: its first action.
    reward: Tensor  # `[B, S]`: each reward signal's discounted sum over the window.
    discount: Tensor  # `[B, S]`: the discount of what follows, which is 0 after a termination.
    next_observation: Tree  # `[B, ...]`: the observation after the window's last step.


def n_step(batch: Batch, heads: Heads) -> Transitions:
    """Fold each window of a batch into one transition.

    Only a termination stops the bootstrap, and a time limit does not.
    """
    length = batch.mask.shape[1]
    if length == 1:
        reward, decay, terminated = batch.signals.squeeze(1), heads.gamma, batch.terminated
    else:
        mask = batch.mask.unsqueeze(-1)
        powers = heads.gamma ** torch.arange(length, device=mask.device).unsqueeze(-1)  # [T, S]
        reward, decay = (batch.signals * powers * mask).sum(1), heads.gamma ** mask.sum(1)
        terminated = batch.terminated[:, -1:]
    first, last = (slice(None), 0), (slice(None), -1)
    return Transitions(
        observation=tree.take(batch.observation, first),
        action=batch.action[first],
        reward=reward,
        discount=torch.where(terminated, heads.zero, decay),
        next_observation=tree.take(batch.next_observation, last),
    )


def discounted_sum(terms: Tensor, decay: Tensor) -> Tensor:
    """Return y with `y[:, t] = terms[:, t] + decay[:, t] * y[:, t + 1]`, in log2(T) vector steps instead of T."""
    span = 1
    while span < terms.shape[1]:
        terms = torch.cat([terms[:, :-span] + decay[:, :-span] * terms[:, span:], terms[:, -span:]], 1)
        decay = torch.cat([decay[:, :-span] * decay[:, span:], decay[:, -span:]], 1)
        span *= 2
    return terms


def advantages(batch: Batch, heads: Heads, values: Tensor, next_values: Tensor, gae_lambda: float) -> Tensor:
    """Generalised advantage estimates (Schulman et al., 2016), `[B, T, S]` like the values.

    An episodic head stops at the end of an episode, and bootstraps if that was a time limit. Any
    other head runs on into the next episode, whose first value `next_values` must then hold.
    """
    mask = batch.mask.unsqueeze(-1)
    terminated = batch.terminated.unsqueeze(-1) & heads.episodic
    ended = (batch.terminated | batch.truncated).unsqueeze(-1) & heads.episodic
    errors = batch.signals + heads.gamma * next_values * ~terminated - values
    return discounted_sum(errors * mask, heads.gamma * gae_lambda * ~ended)


def regression_loss(
    loss: Callable[..., Tensor], values: Tensor, target: Tensor, weight: Tensor | None, heads: Heads
) -> Tensor:
    """The mean of a PyTorch loss over `[..., B, S]` values, with an importance weight for each of the B."""
    if weight is None and heads.count == 1:
        return loss(values, target)
    return weighted_mean(loss(values, target, reduction="none"), weight, heads)


def weighted_mean(losses: Tensor, weight: Tensor | None, heads: Heads) -> Tensor:
    """The mean of `[..., B, S]` losses, with an importance weight for each of the B and the weights of the heads."""
    return heads.weigh(losses if weight is None else losses * weight.unsqueeze(-1)).mean()


def standardize(values: Tensor, mask: Tensor) -> Tensor:
    """Standardise values by their mean and variance where `mask` holds, over all of the run's processes."""
    total = world.current().sum
    count = total(mask.sum())
    centred = (values - total((values * mask).sum()) / count) * mask
    return centred / ((total(centred.square().sum()) / count).sqrt() + 1e-8)
