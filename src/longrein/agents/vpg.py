"""The vanilla policy gradient with a learned baseline (Sutton et al., 2000) and an entropy bonus."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from longrein.agents import losses
from longrein.agents.policy_gradient import PolicyGradient, estimate
from longrein.core.component import Context
from longrein.core.experience import Batch, Update
from longrein.core.ranges import Count, Fraction, Recipe, Scheduled, Widths
from longrein.core.traits import Trait
from longrein.networks.encoder import flatten

_BASELINE_LR = 3e-3


class VPG(PolicyGradient):
    """One policy step on each batch of trajectories, then a regression of the baseline on their returns.

    Args:
        baseline_lr: The baseline's learning rate.
        baseline_steps: The baseline's gradient steps on each batch.
        critic_lr: Another name for `baseline_lr`. Set only one of them.
    """

    roles = PolicyGradient.roles._replace(state_values="baseline")
    needs = (Trait.FRESH_TRAJECTORIES, Trait.OWN_ACTIONS)
    transient = ("entropy_bonus",)

    def __init__(
        self,
        context: Context,
        *,
        lr: Scheduled = 3e-3,
        baseline_lr: Scheduled = _BASELINE_LR,
        baseline_steps: Count = 10,
        gae_lambda: Fraction = 1.0,
        entropy_bonus: Scheduled = 0.01,
        critic_hidden: Widths | None = None,
        critic_lr: Scheduled | None = None,
        optimizer: Recipe | None = None,
        **actor: Any,
    ) -> None:
        super().__init__(context, **actor)
        self.baseline_steps, self.gae_lambda = baseline_steps, gae_lambda
        self.entropy_bonus = context.scheduled(entropy_bonus)
        self.baseline = self.make_critic(critic_hidden)
        self.policy_optimizer = self.make_optimizer({"policy": lr}, optimizer)
        rate = baseline_lr if critic_lr is None else critic_lr
        self.baseline_optimizer = self.make_optimizer(self.critic_rates("baseline", rate), optimizer)
        self.policy_step = context.pure(self._policy_step)
        self.baseline_step = context.pure(self._baseline_step)

    @classmethod
    def option_conflicts(cls, options: Mapping[str, Any], context: Context) -> list[tuple[str, dict[str, Any]]]:
        if options["critic_lr"] is not None and options["baseline_lr"] != _BASELINE_LR:
            return [("critic_lr and baseline_lr both set the baseline's learning rate", {"critic_lr": None})]
        return []

    def learn(self, batch: Batch) -> Update:
        metrics, features, value, target, share = self.policy_step(batch)
        self.log_value_fit(value, target, share)
        for _ in range(self.baseline_steps):
            value_loss = self.baseline_step(features, target, share, *self.batch_for_a_second_step(batch))
        return Update({**metrics, "value_loss": value_loss})

    def _policy_step(self, batch: Batch) -> tuple[dict[str, Tensor], Tensor, Tensor, Tensor, Tensor]:
        heads, encoder = self.context.heads, self.policy.encoder
        samples = estimate(batch, heads, self.critic_features, self.baseline, self.gae_lambda, standardize=True)
        features = encoder(samples.observation)
        log_prob, entropies = self.policy.evaluate(features, samples.action, samples.observation)
        policy_loss = (losses.policy_gradient(log_prob, samples.advantage) * samples.share).sum()
        entropy = (entropies * samples.share).sum()
        loss = policy_loss - self.entropy_bonus * entropy
        norm = self.policy_optimizer.minimize(self.with_added_loss(loss, batch, features, samples.share))
        metrics = {"policy_loss": policy_loss.detach(), "entropy": entropy.detach(), "grad_norm": norm}
        return metrics, features.detach(), samples.value, samples.target, samples.share

    def _baseline_step(self, features: Tensor, target: Tensor, share: Tensor, batch: Batch | None = None) -> Tensor:
        seen = features if batch is None else self.critic_features(flatten(batch.observation), features)
        loss = (losses.squared_errors(self.baseline(seen), target, self.context.heads).sum(-1) * share).sum()
        self.baseline_optimizer.minimize(self.with_added_loss(loss, batch, features, share))
        return loss.detach()
