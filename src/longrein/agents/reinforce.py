"""REINFORCE (Williams, 1992)."""

from typing import Any

import torch
from torch import Tensor

from longrein.agents import losses
from longrein.agents.policy_gradient import PolicyGradient
from longrein.core import returns
from longrein.core.component import Context
from longrein.core.experience import Batch, Update
from longrein.core.ranges import Recipe, Scheduled
from longrein.core.traits import Trait
from longrein.networks.encoder import flatten


class Reinforce(PolicyGradient):
    """Follows each action's log-probability, weighted by the return that came after it.

    There is no critic, so nothing is added for the rest of an episode that a time limit cut short.

    Args:
        standardize_returns: Give the returns of each batch a mean of 0 and a variance of 1.
    """

    roles = PolicyGradient.roles._replace(state_values="")
    needs = (Trait.FRESH_TRAJECTORIES, Trait.WHOLE_EPISODES, Trait.OWN_ACTIONS)

    def __init__(
        self,
        context: Context,
        *,
        lr: Scheduled = 3e-3,
        standardize_returns: bool = True,
        optimizer: Recipe | None = None,
        **actor: Any,
    ) -> None:
        super().__init__(context, **actor)
        self.standardize_returns = standardize_returns
        self.optimizer = self.make_optimizer({"policy": lr}, optimizer)
        self.step = context.pure(self._step)

    def learn(self, batch: Batch) -> Update:
        return Update(self.step(batch))

    def _step(self, batch: Batch) -> dict[str, Tensor]:
        heads, mask = self.context.heads, batch.mask.flatten()
        rewards = batch.signals  # [B, T, S], an episode in each row
        if heads.normalized:  # The return after a time limit is 0 in the env's units, but not in normalised ones.
            nothing = torch.where(heads.unit > 0, -heads.offset / heads.unit, 0)
            rewards = rewards + (batch.truncated & ~batch.terminated).unsqueeze(-1) * heads.gamma * nothing
        rewards = rewards * batch.mask.unsqueeze(-1)
        weight = heads.combine(returns.discounted_sum(rewards, heads.gamma.expand_as(rewards))).flatten()
        if self.standardize_returns:
            weight = returns.standardize(weight, mask)

        observation = flatten(batch.observation)
        features = self.policy.encoder(observation)
        log_prob, entropies = self.policy.evaluate(features, flatten(batch.action), observation)
        share = self.context.world.shares(mask)
        loss = (losses.policy_gradient(log_prob, weight) * share).sum()
        norm = self.optimizer.minimize(self.with_added_loss(loss, batch, features, share))
        return {"policy_loss": loss.detach(), "entropy": (entropies.detach() * share).sum(), "grad_norm": norm}
