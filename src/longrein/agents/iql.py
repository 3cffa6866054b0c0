"""Offline Reinforcement Learning with Implicit Q-Learning (Kostrikov et al., 2022)."""

import torch
from torch import Tensor
from torch.nn import functional

from longrein.agents.base import Agent, Roles
from longrein.core import returns
from longrein.core.component import Context
from longrein.core.experience import Batch, Update
from longrein.core.ranges import Activation, Fraction, NonNegative, Recipe, Scheduled, Widths
from longrein.core.traits import Trait
from longrein.core.tree import Tree
from longrein.networks import Network
from longrein.networks.action_features import ActionFeatures
from longrein.networks.policy import StochasticActor

_LARGEST_WEIGHT = 100.0


class IQL(Agent):
    """Values only the dataset's own actions, and clones them in proportion to `exp(beta * advantage)`.

    Args:
        expectile: The expectile of the action values that the state value learns. Near 1 it approaches the value of the
            dataset's best action.
        beta: The inverse temperature of the weights with which actions are cloned. It depends on the scale of the
            rewards.

    Metrics:
        critic_loss: The critics' mean squared error.
        value_loss: The expectile loss of the state value.
        actor_loss: Minus the weighted log-probability of the dataset's actions.
    """

    takes_masks = logs_dormant_units = True
    offers = (Trait.OFF_POLICY, Trait.TD_ERRORS, Trait.VALUE_HEADS)
    roles = Roles(state_values="value")
    needs = (Trait.TRANSITIONS, Trait.DATASET)

    def __init__(
        self,
        context: Context,
        *,
        lr: Scheduled = 3e-4,
        hidden: Widths = (256, 256),
        activation: Activation = "relu",
        normalize_observations: bool = True,
        tau: Fraction = 0.005,
        expectile: Fraction = 0.7,
        beta: NonNegative = 3.0,
        critic_hidden: Widths | None = None,
        critic_lr: Scheduled | None = None,
        optimizer: Recipe | None = None,
    ) -> None:
        super().__init__(context)
        self.tau, self.expectile, self.beta = tau, expectile, beta
        self.policy: StochasticActor = StochasticActor(context, hidden, activation, normalize_observations)
        self.actions = ActionFeatures(context.spaces).to(context.device)
        network, size = Network.of(context), self.make_critic_encoder(normalize_observations)
        widths = hidden if critic_hidden is None else critic_hidden
        self.critics = network.critics(2, size + self.actions.size, widths, activation)
        self.value = network.critic(size, widths, activation)
        self.target_critics = self.make_target("critics")
        of_the_critics = ["critics", "value", "critic_encoder"] if self.critic_encoder else ["critics", "value"]
        self.optimizer = self.make_optimizer({"policy": lr, **dict.fromkeys(of_the_critics, critic_lr)}, optimizer)
        self.step = context.pure(self._step)

    def learn(self, batch: Batch) -> Update:
        metrics, values, target = self.step(batch)
        return Update(metrics, self.td_error(batch, values, target))

    def state_values(self, observation: Tree) -> Tensor:
        return self.value(self.critic_features(observation))

    def _step(self, batch: Batch) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        heads, encoder = self.context.heads, self.policy.encoder
        observation, action, reward, discount, next_observation = returns.n_step(batch, heads)
        features, action_features = encoder(observation), self.actions(action)
        seen = self.critic_features(observation, features)
        with torch.no_grad():
            target = torch.addcmul(reward, discount, self.value(self.critic_features(next_observation)))  # [B, S]
            action_value = heads.pessimistic(self.target_critics(seen, action_features))

        values = self.critics(seen, action_features)  # [critics, B, S]
        targets = target.expand_as(values)
        critic_loss = returns.regression_loss(functional.mse_loss, values, targets, batch.weight, heads)

        # Which side of the expectile an action is on is decided once, on the combined advantage.
        advantages = action_value - self.value(seen.detach())
        advantage = heads.combine(advantages.detach())
        side = torch.where(advantage > 0, self.expectile, 1 - self.expectile)
        importance = 1.0 if batch.weight is None else batch.weight
        value_loss = (importance * side * heads.weigh(advantages.square()).mean(-1)).mean()

        log_prob, _ = self.policy.evaluate(self.actor_features(seen, batch), action, observation)
        actor_loss = -(importance * (self.beta * advantage).exp().clamp(max=_LARGEST_WEIGHT) * log_prob).mean()

        norm = self.optimizer.minimize(self.with_added_loss(critic_loss + value_loss + actor_loss, batch, features))
        self.target_critics.follow(self.tau)
        losses = {"critic_loss": critic_loss, "value_loss": value_loss, "actor_loss": actor_loss, "grad_norm": norm}
        return {name: loss.detach() for name, loss in losses.items()}, values.detach(), target
