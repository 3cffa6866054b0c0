"""Advantage actor-critic: the synchronous form of A3C (Mnih et al., 2016)."""

from typing import Any

from torch import Tensor

from longrein.agents import losses
from longrein.agents.policy_gradient import PolicyGradient, estimate
from longrein.core.component import Context
from longrein.core.experience import Batch, Update
from longrein.core.ranges import Fraction, NonNegative, Positive, Recipe, Scheduled, Widths
from longrein.core.traits import Trait


class A2C(PolicyGradient):
    """One joint step of actor and critic on each short rollout."""

    needs = (Trait.FRESH_TRAJECTORIES, Trait.OWN_ACTIONS)
    transient = ("entropy_bonus",)

    def __init__(
        self,
        context: Context,
        *,
        lr: Scheduled = 7e-4,
        gae_lambda: Fraction = 1.0,
        entropy_bonus: Scheduled = 0.01,
        value_weight: NonNegative = 0.5,
        max_grad_norm: Positive | None = 0.5,
        critic_hidden: Widths | None = None,
        critic_lr: Scheduled | None = None,
        optimizer: Recipe | None = None,
        **actor: Any,
    ) -> None:
        super().__init__(context, **actor)
        self.gae_lambda, self.value_weight = gae_lambda, value_weight
        self.entropy_bonus = context.scheduled(entropy_bonus)
        self.critic = self.make_critic(critic_hidden)
        rates = {"policy": lr, **self.critic_rates("critic", critic_lr)}
        self.optimizer = self.make_optimizer(rates, optimizer, max_grad_norm, eps=1e-5)
        self.step = context.pure(self._step)

    def learn(self, batch: Batch) -> Update:
        metrics, fit = self.step(batch)
        self.log_value_fit(*fit)
        return Update(metrics)

    def _step(self, batch: Batch) -> tuple[dict[str, Tensor], tuple[Tensor, Tensor, Tensor]]:
        heads, encoder = self.context.heads, self.policy.encoder
        samples = estimate(batch, heads, self.critic_features, self.critic, self.gae_lambda, standardize=False)
        features = encoder(samples.observation)
        log_prob, entropies = self.policy.evaluate(features, samples.action, samples.observation)

        policy_loss = (losses.policy_gradient(log_prob, samples.advantage) * samples.share).sum()
        values = self.critic(self.critic_features(samples.observation, features))
        value_loss = (losses.squared_errors(values, samples.target, heads).sum(-1) * samples.share).sum()
        entropy = (entropies * samples.share).sum()
        loss = policy_loss + self.value_weight * value_loss - self.entropy_bonus * entropy
        norm = self.optimizer.minimize(self.with_added_loss(loss, batch, features, samples.share))
        metrics = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy, "grad_norm": norm}
        return {name: value.detach() for name, value in metrics.items()}, (samples.value, samples.target, samples.share)
