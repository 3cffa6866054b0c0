"""Twin delayed DDPG (Fujimoto et al., 2018).

With one critic, no delay and no target noise it is DDPG (Lillicrap et al., 2016). With `bc_alpha` it is
TD3+BC (Fujimoto and Gu, 2021).
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from longrein.agents.base import Agent
from longrein.core import returns
from longrein.core.component import Context
from longrein.core.experience import Batch, Update
from longrein.core.ranges import Activation, Count, Fraction, NonNegative, Positive, Recipe, Scheduled, Widths
from longrein.core.traits import LEARNS_VALUES_OFF_POLICY, Trait
from longrein.core.tree import Tree
from longrein.networks import Network
from longrein.networks.policy import DeterministicActor


class TD3(Agent):
    """A deterministic actor that climbs the first of several critics. A shared encoder learns from the critics alone.

    Args:
        target_noise: The standard deviation of the noise on the target's action, in half-ranges of the action.
        target_noise_clip: The size at which that noise is clipped.
        bc_alpha: The weight of the critic's value against a behaviour-cloning term, which makes this TD3+BC. With null
            there is no such term.

    Metrics:
        critic_loss: The critics' mean squared error.
        actor_loss: Minus the first critic's value of the actor's action. With `bc_alpha` it is scaled, and has the
            cloning term.
    """

    action_kinds = ("continuous",)
    logs_dormant_units = _values_use_the_actor = True
    offers = (*LEARNS_VALUES_OFF_POLICY, Trait.JOINT_ACTIONS)
    needs = (Trait.TRANSITIONS,)

    def __init__(
        self,
        context: Context,
        *,
        lr: Scheduled = 1e-3,
        hidden: Widths = (256, 256),
        activation: Activation = "relu",
        normalize_observations: bool = False,
        tau: Fraction = 0.005,
        critics: Count = 2,
        policy_delay: Count = 2,
        target_noise: NonNegative = 0.2,
        target_noise_clip: NonNegative = 0.5,
        bc_alpha: Positive | None = None,
        critic_hidden: Widths | None = None,
        critic_lr: Scheduled | None = None,
        optimizer: Recipe | None = None,
    ) -> None:
        super().__init__(context)
        self.tau, self.policy_delay, self.bc_alpha = tau, policy_delay, bc_alpha
        self.target_noise, self.target_noise_clip = target_noise, target_noise_clip
        self.policy: DeterministicActor = DeterministicActor(context, hidden, activation, normalize_observations)
        inputs = self.make_critic_encoder(normalize_observations) + context.spaces.actions.size
        widths = hidden if critic_hidden is None else critic_hidden
        self.critics = Network.of(context).critics(critics, inputs, widths, activation)
        self.target_actor, self.target_critics = self.make_target("policy.head"), self.make_target("critics")
        rate = lr if critic_lr is None else critic_lr
        actors_encoder, critics_encoder = self.encoder_rates(lr, rate)
        self.actor_optimizer = self.make_optimizer({"policy.head": lr, **actors_encoder}, optimizer)
        self.critic_optimizer = self.make_optimizer({"critics": rate, **critics_encoder}, optimizer)
        self.critic_step = context.pure(self._critic_step)
        self.actor_step = context.pure(self._actor_step)

    @classmethod
    def option_needs(cls, options: Mapping[str, Any]) -> dict[str, Trait]:
        return {} if options["bc_alpha"] is None else {"bc_alpha": Trait.DATASET}

    def learn(self, batch: Batch) -> Update:
        noise = self.noise(len(batch.mask), self.context.spaces.actions.size)
        metrics, values, target, seen = self.critic_step(batch, noise)
        if (self.updates + 1) % self.policy_delay == 0:
            metrics |= self.actor_step(seen, batch.action, *self.batch_for_a_second_step(batch))
        return Update(metrics, self.td_error(batch, values, target))

    def state_values(self, observation: Tree) -> Tensor:
        return self.critics(self.critic_features(observation), self.policy(observation)).mean(0)

    @torch.no_grad()
    def target_action(self, observation: Tree) -> Tensor:
        features = self.policy.encoder(observation)
        return self.next_action(features, self.noise(len(features), self.context.spaces.actions.size))

    def next_action(self, next_features: Tensor, noise: Tensor) -> Tensor:
        """Return the target actor's action with clipped noise added, which is target policy smoothing."""
        bounds, limit = self.policy.bounds, self.target_noise_clip
        action = bounds.squash(self.target_actor(next_features))
        return bounds.clip(action + (noise * self.target_noise).clamp(-limit, limit))

    def _critic_step(self, batch: Batch, noise: Tensor) -> tuple[dict[str, Tensor], Tensor, Tensor, Tensor]:
        heads, encoder = self.context.heads, self.policy.encoder
        observation, action, reward, discount, next_observation = returns.n_step(batch, heads)
        with torch.no_grad():
            next_features = encoder(next_observation)
            next_seen = self.critic_features(next_observation, next_features)
            next_values = self.target_critics(next_seen, self.next_action(next_features, noise))
            target = torch.addcmul(reward, discount, heads.pessimistic(next_values))  # [B, S]

        features = encoder(observation)
        seen = self.critic_features(observation, features)
        values = self.critics(seen, action)  # [critics, B, S]
        loss = returns.regression_loss(functional.mse_loss, values, target.expand_as(values), batch.weight, heads)
        norm = self.critic_optimizer.minimize(self.with_added_loss(loss, batch, features))
        return {"critic_loss": loss.detach(), "grad_norm": norm}, values.detach(), target, seen.detach()

    def _actor_step(self, seen: Tensor, actions: Tensor, batch: Batch | None = None) -> dict[str, Tensor]:
        """Update the actor and the target networks. `seen` holds the critics' features of the batch's observations."""
        features = self.actor_features(seen, batch)
        action = self.policy.bounds.squash(self.policy.head(features))
        value = self.context.heads.combine(self.critics.first(seen, action))
        loss = -value.mean()
        if self.bc_alpha is not None:
            cloning_loss = (action - actions[:, 0]).square().mean()
            loss = self.bc_alpha * loss / (self.context.world.mean(value.detach().abs().mean()) + 1e-8) + cloning_loss
        norm = self.actor_optimizer.minimize(self.with_added_loss(loss, batch, features))
        self.target_actor.follow(self.tau)
        self.target_critics.follow(self.tau)
        return {"actor_loss": loss.detach(), "actor_grad_norm": norm}
