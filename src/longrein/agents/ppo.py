"""Proximal Policy Optimization Algorithms (Schulman et al., 2017)."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from longrein.agents import losses
from longrein.agents.policy_gradient import PolicyGradient, Samples, estimate
from longrein.compiler.compiled import holding
from longrein.core import schedules, tree
from longrein.core.component import Context
from longrein.core.experience import Batch, Update
from longrein.core.groups import CRITICS_STATE
from longrein.core.minibatches import batch_size_conflicts, minibatches, team_minibatches
from longrein.core.ranges import Count, Fraction, NonNegative, Positive, Recipe, Scheduled, Widths
from longrein.core.traits import Trait
from longrein.core.tree import Tree
from longrein.core.views import parts_of
from longrein.errors import ConfigError

_METRICS = ("policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction", "grad_norm")
_KL = _METRICS.index("approx_kl")
_RATES, _RATE_STEP = (1e-5, 1e-2), 2.0  # under `desired_kl`: the rate's limits, and its largest change at once


class PPO(PolicyGradient):
    """Several epochs of clipped policy-gradient steps on each rollout.

    Args:
        clip: How far the ratio of an action's new probability to its old one may move from 1 before it is clipped.
        target_kl: End a rollout's epochs after the first minibatch whose `agent/approx_kl` is above 1.5 times this.
        desired_kl: Adapt the learning rates to keep `agent/approx_kl` near this. After each rollout they are multiplied
            by the square root of this over the mean divergence, but at most doubled or halved. The highest value of
            `lr` stays within 1e-5 and 1e-2, and a schedule still applies.

    Metrics:
        approx_kl: An estimate of the KL divergence from the policy that acted, averaged over the minibatches.
        clip_fraction: The share of steps whose ratio was clipped.
    """

    needs = (Trait.ONE_POLICY, Trait.OWN_ACTIONS)
    transient = ("clip", "entropy_bonus", "_factor_limits")

    def __init__(
        self,
        context: Context,
        *,
        lr: Scheduled = 3e-4,
        epochs: Count = 10,
        batch_size: Count = 256,
        clip: Scheduled = 0.2,
        gae_lambda: Fraction = 0.95,
        entropy_bonus: Scheduled = 0.0,
        value_weight: NonNegative = 0.5,
        max_grad_norm: Positive | None = 0.5,
        critic_hidden: Widths | None = None,
        critic_lr: Scheduled | None = None,
        optimizer: Recipe | None = None,
        target_kl: Positive | None = None,
        desired_kl: Positive | None = None,
        **actor: Any,
    ) -> None:
        super().__init__(context, **actor)
        self.epochs, self.batch_size = epochs, batch_size
        self.gae_lambda, self.value_weight = gae_lambda, value_weight
        self.clip, self.entropy_bonus = context.scheduled(clip), context.scheduled(entropy_bonus)
        self.critic = self.make_critic(critic_hidden)
        rates = {"policy": lr, **self.critic_rates("critic", critic_lr)}
        self.optimizer = self.make_optimizer(rates, optimizer, max_grad_norm, eps=1e-5)
        self.target_kl, self.desired_kl = target_kl, desired_kl
        if desired_kl is not None:
            highest = max(schedules.parse(lr).corners) or 1.0
            self._factor_limits = min(_RATES[0] / highest, 1.0), max(_RATES[1] / highest, 1.0)
            self.rate_factor = self.optimizer.rate_factor = torch.ones((), device=context.device)
        self.prepare, self.step = context.pure(self._prepare), context.pure(self._step)

    @classmethod
    def option_conflicts(cls, options: Mapping[str, Any], context: Context) -> list[tuple[str, dict[str, Any]]]:
        return batch_size_conflicts(options, context)

    def learn(self, batch: Batch) -> Update:
        samples, old_log_prob = self.prepare(batch)
        self.log_value_fit(samples.value, samples.target, samples.share)
        results, step, more = [], holding(self.step, samples, old_log_prob), self.batch_for_added_loss(batch)
        for rows, share in self._minibatches(batch.mask):
            results.append(step(rows, share, *more))
            if self.target_kl is not None and self.context.world.mean(results[-1][_KL]) > 1.5 * self.target_kl:
                break
        if len(results) == 1 and (self.target_kl or self.desired_kl):
            raise ConfigError(
                "agent.target_kl and agent.desired_kl have no effect with one gradient step for each rollout. "
                "Raise agent.epochs, or leave them out."
            )
        metrics = dict(zip(_METRICS, self.context.world.mean(torch.stack(results).mean(0)), strict=True))
        if self.desired_kl is not None:  # The divergence grows with the square of a small step.
            change = (self.desired_kl / metrics["approx_kl"].clamp(min=1e-20)).sqrt().clamp(1 / _RATE_STEP, _RATE_STEP)
            self.rate_factor.mul_(change).clamp_(*self._factor_limits)
        return Update(metrics, gradient_steps=len(results))

    def describe(self) -> str:
        return f"Minibatches have {self.batch_size * self.context.world.size:,} steps (agent.batch_size)."

    def _minibatches(self, mask: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Choose how to split a rollout into minibatches.

        A critic that reads only the state has one value for all agents of a step. Keeping them together lets it run
        once for all of them.
        """
        context, size = self.context, self.batch_size
        if context.sequences:
            return minibatches(self, mask, size, self.epochs, context.sequences.span)
        has_one_value = context.team and context.critic_spaces and parts_of(context.critic_spaces) == [CRITICS_STATE]
        if has_one_value and not (size % context.agents or mask.numel() % size) and mask.all():
            return team_minibatches(self, mask, size, self.epochs)
        return minibatches(self, mask, size, self.epochs)

    def _critic_values(self, observation: Tree, features: Tensor, together: int) -> Tensor:
        if together == 1:
            return self.critic(self.critic_features(observation, features))
        first_agents = tree.take(observation, slice(None, None, together))
        return self.critic(self.critic_features(first_agents)).unsqueeze(1).expand(-1, together, -1).flatten(0, 1)

    @torch.no_grad()
    def _prepare(self, batch: Batch) -> tuple[Samples, Tensor]:
        """Compute the advantages and the old log-probabilities. The policy has not changed since it acted."""
        heads, encoder = self.context.heads, self.policy.encoder
        samples = estimate(batch, heads, self.critic_features, self.critic, self.gae_lambda, standardize=True)
        return samples, self.policy.evaluate(encoder(samples.observation), samples.action, samples.observation)[0]

    def _step(
        self, samples: Samples, old_log_prob: Tensor, rows: Tensor, share: Tensor, batch: Batch | None = None
    ) -> Tensor:
        together, rows = rows.numel() // len(rows), rows.flatten()

        def pick(column: Tensor) -> Tensor:
            return column.index_select(0, rows)

        observation = tree.apply(pick, samples.observation)
        features = self.policy.encoder(observation)
        log_prob, entropies = self.policy.evaluate(features, pick(samples.action), observation)
        log_ratio = log_prob - pick(old_log_prob)
        ratio = log_ratio.exp()

        policy_loss, is_clipped = losses.clipped_surrogate(ratio, pick(samples.advantage), self.clip)
        values = self._critic_values(observation, features, together)
        value_loss = losses.squared_errors(values, pick(samples.target), self.context.heads).sum(-1)
        loss = ((policy_loss + self.value_weight * value_loss - self.entropy_bonus * entropies) * share).sum()
        norm = self.optimizer.minimize(self.with_added_loss(loss, batch, features, share, rows))

        with torch.no_grad():
            columns = [policy_loss, value_loss, entropies, losses.approximate_kl(ratio, log_ratio), is_clipped.float()]
            return torch.cat([(torch.stack(columns) * share).sum(1), norm.unsqueeze(0)])
