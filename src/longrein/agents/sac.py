"""Soft actor-critic with a learned temperature (Haarnoja et al., 2018)."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from longrein.agents.base import Agent
from longrein.core import returns, tree
from longrein.core.component import Context
from longrein.core.experience import Batch, Update
from longrein.core.ranges import Activation, Fraction, Positive, Real, Recipe, Scheduled, Widths
from longrein.core.traits import Trait
from longrein.core.tree import Tree
from longrein.networks import Network, Policy
from longrein.networks.critics import judged
from longrein.networks.distributions import HALF_LOG_2PI, Bounds


class _SquashedGaussian(Policy):
    def __init__(self, context: Context, hidden: Sequence[int], activation: str, normalize: bool) -> None:
        network = Network.of(context)
        super().__init__(network.encoder(normalize))
        self._size = context.spaces.actions.size
        self.head = network.actor(self.encoder.size, hidden, 2 * self._size, activation, context.layer)
        self.bounds = Bounds(context.spaces.actions)
        self.to(context.device)

    def _gaussian(self, features: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_std = self.head(features).chunk(2, -1)
        return mean, log_std.clamp(-20, 2)

    def forward(self, observation: Tree) -> Tensor:
        return self.bounds.squash(self._gaussian(self.encoder(observation))[0])

    def sample(self, inputs: Tree, rng: np.random.Generator) -> np.ndarray:
        like = tree.leaves(inputs)[0]
        noise = rng.standard_normal((len(like), self._size), dtype=np.float32)
        return self.infer(self._sampled, (inputs, torch.from_numpy(noise).to(like.device)))

    def _sampled(self, inputs: tuple[Tree, Tensor]) -> Tensor:
        observation, noise = inputs
        mean, log_std = self._gaussian(self.encoder(observation))
        return self.bounds.squash(torch.addcmul(mean, log_std.exp(), noise))

    def reparameterize(self, features: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """A differentiable sample `[B, actions]` and its log-probability `[B]`."""
        mean, log_std = self._gaussian(features)
        raw = torch.addcmul(mean, log_std.exp(), noise)
        log_prob = -0.5 * noise.square() - HALF_LOG_2PI - log_std - self.bounds.log_slope(raw)
        return self.bounds.squash(raw), log_prob.sum(-1)


class SAC(Agent):
    """The entropy term counts once, whatever the reward signals' strengths. It rides on the first head."""

    action_kinds = ("continuous",)
    offers = (
        Trait.OFF_POLICY,
        Trait.STOCHASTIC_POLICY,
        Trait.PLAIN_LAYERS,
        Trait.TD_ERRORS,
        Trait.VALUE_HEADS,
        Trait.MEMORY,
    )
    needs = (Trait.TRANSITIONS,)

    def __init__(
        self,
        context: Context,
        *,
        lr: Scheduled = 3e-4,
        hidden: Widths = (256, 256),
        activation: Activation = "relu",
        normalize_observations: bool = False,
        tau: Fraction = 0.005,
        initial_temperature: Positive = 1.0,
        target_entropy: Real | None = None,
        critic_hidden: Widths | None = None,
        critic_lr: Scheduled | None = None,
        optimizer: Recipe | None = None,
    ) -> None:
        super().__init__(context)
        size = context.spaces.actions.size
        self.tau = tau
        self.target_entropy = -float(size) if target_entropy is None else target_entropy
        self.policy: _SquashedGaussian = _SquashedGaussian(context, hidden, activation, normalize_observations)
        widths = hidden if critic_hidden is None else critic_hidden
        self.critics = Network.of(context).critics(2, self.policy.encoder.size + size, widths, activation)
        self.target_critics = self._trailing("critics")
        self.log_temperature = nn.Parameter(torch.tensor(math.log(initial_temperature), device=context.device))
        self.actor_optimizer = self._optimizing({"policy.head": lr, "log_temperature": lr}, optimizer)
        rate = lr if critic_lr is None else critic_lr
        self.critic_optimizer = self._optimizing({"critics": rate, "policy.encoder": rate}, optimizer)
        self.critic_step = context.pure(self._critic_step)
        self.actor_step = context.pure(self._actor_step)

    def learn(self, batch: Batch) -> Update:
        shape = (len(batch.mask), self.context.spaces.actions.size)
        metrics, values, target, features = self.critic_step(batch, self.noise(*shape))
        metrics |= self.actor_step(features, self.noise(*shape), *self._for_added_loss(batch))
        return Update(metrics, self.td_error(batch, values, target))

    def _critic_step(self, batch: Batch, noise: Tensor) -> tuple[dict[str, Tensor], Tensor, Tensor, Tensor]:
        heads, encoder = self.context.heads, self.policy.encoder
        observation, action, reward, discount, next_observation = returns.n_step(batch, heads)
        with torch.no_grad():
            next_features = encoder(next_observation)
            next_action, log_prob = self.policy.reparameterize(next_features, noise)
            next_value = heads.pessimistic(self.target_critics(next_features, next_action))  # [B, S]
            entropy_term = -(self.log_temperature.exp() * log_prob).unsqueeze(-1) * heads.once
            target = torch.addcmul(reward, discount, next_value + entropy_term)

        features = encoder(observation)
        values = self.critics(features, action)  # [critics, B, S]
        loss = returns.regression_loss(functional.mse_loss, values, target.expand_as(values), batch.weight)
        self.critic_optimizer.minimize(self._with_added(loss, batch, features))
        return {"critic_loss": loss.detach()}, values.detach(), target, features.detach()

    def _actor_step(self, features: Tensor, noise: Tensor, batch: Batch | None = None) -> dict[str, Tensor]:
        temperature = self.log_temperature.detach().exp()
        action, log_prob = self.policy.reparameterize(features, noise)
        value = self.context.heads.combine(judged(self.critics, features, action)).amin(0)
        actor_loss = (temperature * log_prob - value).mean()
        entropy = -log_prob.detach().mean()
        loss = actor_loss + self.log_temperature * (entropy - self.target_entropy)
        self.actor_optimizer.minimize(self._with_added(loss, batch, features))
        self.target_critics.follow(self.tau)
        return {"actor_loss": actor_loss.detach(), "entropy": entropy, "temperature": temperature}
