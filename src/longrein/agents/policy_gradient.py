"""What REINFORCE, VPG, A2C and PPO share: a stochastic actor, and the step from trajectories to advantages."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from longrein.agents.base import Agent, Rate, Roles
from longrein.core import returns, world
from longrein.core.component import Component, Context
from longrein.core.experience import Batch
from longrein.core.heads import Heads
from longrein.core.ranges import Activation, Real, Widths
from longrein.core.traits import Trait
from longrein.core.tree import Tree
from longrein.networks import Network
from longrein.networks.encoder import flatten
from longrein.networks.policy import StochasticActor


class PolicyGradient(Agent):
    """An agent that improves a stochastic actor on the trajectories that it has just played.

    Args:
        initial_log_std: The logarithm of the first standard deviation of continuous actions, in half-ranges of the
            action.
        gae_lambda: Lambda of generalised advantage estimation. With 1 an advantage uses the whole return, and with 0
            only one step and the critic.
        entropy_bonus: The weight of the policy's entropy in the loss.
        value_weight: The weight of the critic's loss.

    Metrics:
        policy_loss: The policy-gradient loss.
        value_loss: The critic's squared error. `reinforce` has none.
        entropy: The policy's mean entropy.
    """

    action_kinds = Component.action_kinds
    takes_masks = logs_dormant_units = True
    offers = (Trait.STOCHASTIC_POLICY, Trait.VALUE_HEADS, Trait.MEMORY)
    roles = Roles(
        starts=tuple((f"policy.distribution.{name}", "initial_log_std") for name in ("log_std", "rest.log_std"))
    )
    transient: ClassVar[tuple[str, ...]] = ("_critic_layers",)
    policy: StochasticActor

    def __init__(
        self,
        context: Context,
        *,
        hidden: Widths = (64, 64),
        activation: Activation = "tanh",
        normalize_observations: bool = False,
        initial_log_std: Real = 0.0,
    ) -> None:
        super().__init__(context)
        self.policy = StochasticActor(context, hidden, activation, normalize_observations, initial_log_std)
        self._critic_layers = hidden, activation, normalize_observations

    def make_critic(self, hidden: Widths | None) -> nn.Module:
        """A network from the critic's features to a value for each reward signal, by default as wide as the actor."""
        widths, activation, normalize = self._critic_layers
        inputs = self.make_critic_encoder(normalize)
        return Network.of(self.context).critic(inputs, widths if hidden is None else hidden, activation, gain=1.0)

    def critic_rates(self, path: str, lr: Rate) -> dict[str, Rate]:
        """Return the entries for `make_optimizer` of the critic at this path, and of its own encoder if it has one."""
        return {path: lr} | ({"critic_encoder": lr} if self.critic_encoder else {})

    def state_values(self, observation: Tree) -> Tensor | None:
        name = self.roles.state_values
        return getattr(self, name)(self.critic_features(observation)) if name else None


class Samples(NamedTuple):
    """A batch's steps in one flat list of `N = B * T`."""

    observation: Tree
    action: Tensor
    advantage: Tensor  # [N], combined over heads
    value: Tensor  # [N, S]: the critic's, before the update
    target: Tensor  # [N, S], for the critic
    share: Tensor  # [N]: each step's weight in the loss, which is 0 for padding


@torch.no_grad()
def estimate(
    batch: Batch,
    heads: Heads,
    encode: Callable[[Tree], Tensor],
    critic: nn.Module,
    gae_lambda: float,
    standardize: bool,
) -> Samples:
    """Estimate an advantage per reward signal, then combine them."""
    values, next_values = (  # [B, T, S]
        critic(encode(flatten(observation)).unflatten(0, batch.mask.shape))
        for observation in (batch.observation, batch.next_observation)
    )
    if not heads.all_episodic:
        onward = torch.cat([values[:, 1:], critic(encode(batch.upcoming)).unsqueeze(1)], 1)
        next_values = torch.where(heads.episodic, next_values, onward)
    advantages = returns.advantages(batch, heads, values, next_values, gae_lambda).flatten(0, 1)
    mask, advantage = batch.mask.flatten(), heads.combine(advantages)
    return Samples(
        observation=flatten(batch.observation),
        action=flatten(batch.action),
        advantage=returns.standardize(advantage, mask) if standardize else advantage,
        value=values.flatten(0, 1),
        target=advantages + values.flatten(0, 1),
        share=world.current().shares(mask),
    )
