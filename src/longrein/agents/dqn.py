"""Deep Q-networks (Mnih et al., 2015), with double Q-learning (van Hasselt et al., 2016) and the dueling
architecture (Wang et al., 2016) as options. A distributional value head makes it C51 or QR-DQN."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from longrein.agents.base import Agent, Roles
from longrein.compiler.layers import Module
from longrein.core import returns
from longrein.core.component import Context
from longrein.core.experience import Batch, Update
from longrein.core.heads import Heads
from longrein.core.ranges import Activation, Count, Positive, Recipe, Scheduled, Widths
from longrein.core.traits import LEARNS_VALUES_OFF_POLICY, Trait
from longrein.core.tree import Tree
from longrein.networks import Encoder, Network, Policy, value_heads
from longrein.networks.value_heads import ATOMS, Atoms, Kind, Support, ValueHead


class _QHead(Module):
    """Maps features to `[B, actions * S * atoms]`, with all outputs for one action before those for the next."""

    mlp: nn.Module

    def __init__(
        self, context: Context, inputs: int, hidden: Sequence[int], activation: str, dueling: bool, atoms: int = 1
    ) -> None:
        super().__init__()
        self._dueling = dueling
        self._shape = (-1, context.spaces.actions.size + dueling, context.heads.count * atoms)
        self.mlp = Network.of(context).actor(inputs, hidden, self._shape[1] * self._shape[2], activation, context.layer)

    def forward(self, features: Tensor) -> Tensor:
        output = self.mlp(features)
        if not self._dueling:
            return output
        value, advantage = output.view(self._shape).tensor_split([1], 1)
        return (value + advantage - advantage.mean(1, keepdim=True)).flatten(1)


class _QPolicy(Policy):
    head: _QHead
    _value_head = ValueHead(Heads(), functional.huber_loss)  # for a policy that was pickled without one

    def __init__(self, context: Context, encoder: Encoder, head: _QHead, value_head: ValueHead) -> None:
        super().__init__(encoder)
        self.head = head
        self._heads, self._value_head = context.heads, value_head

    def scores(self, output: Tensor, observation: Tree) -> Tensor:
        """Convert the head's output to each action's combined value, `[B, actions]`."""
        return self.encoder.restrict(self._heads.per_action(self._value_head.mean(output)), observation)

    def learned_values(self, inputs: Tree) -> Tensor:
        return self.scores(self.head(self.encoder(inputs)), inputs)

    def values(self, inputs: Tree) -> Tensor:
        return self.encoder.restrict(self._heads.in_env_units(self.learned_values(inputs)), inputs)

    def greedy_values(self, observation: Tree) -> Tensor:
        """Each head's value of the best action, `[B, S]`."""
        output = self.head(self.encoder(observation))
        return self._heads.at_action(self._value_head.mean(output), self.scores(output, observation).argmax(-1))

    def forward(self, observation: Tree) -> Tensor:
        return self.learned_values(observation).argmax(-1)


class DQN(Agent):
    """Regresses the value of the action taken on a target network's value of the best next one.

    Args:
        double: Choose the next action with the online network, and value it with the target (van Hasselt et al., 2016).
        target_every: The number of gradient steps between copies to the target network.

    Metrics:
        loss: The Huber loss, or the loss of a distributional head.
    """

    action_kinds = ("discrete",)
    takes_masks = logs_dormant_units = _values_use_the_actor = True
    offers = (*LEARNS_VALUES_OFF_POLICY, Trait.ACTION_VALUES)
    needs: ClassVar[tuple[Trait, ...]] = (Trait.TRANSITIONS,)
    roles = Roles(other_values=("policy.head.mlp",), value_head="_values")
    transient = ("_values",)

    def __init__(
        self,
        context: Context,
        *,
        lr: Scheduled = 5e-4,
        hidden: Widths = (256, 256),
        activation: Activation = "relu",
        normalize_observations: bool = False,
        double: bool = False,
        dueling: bool = False,
        target_every: Count = 250,
        max_grad_norm: Positive | None = 10.0,
        optimizer: Recipe | None = None,
        value_head: Kind = "scalar",
        atoms: Atoms = ATOMS,
        support: Support | None = None,
    ) -> None:
        super().__init__(context)
        self.double, self.target_every = double, target_every
        self._values = value_heads.make(context, value_head, atoms, support, functional.huber_loss)
        encoder = Network.of(context).encoder(normalize_observations)
        # The target's head is built, not copied, so that noisy layers give it noise of its own.
        head, twin = (_QHead(context, encoder.size, hidden, activation, dueling, self._values.size) for _ in range(2))
        self.policy: _QPolicy = _QPolicy(context, encoder, head, self._values)
        self.target_encoder = self.make_target("policy.encoder")
        self.target_head = self.make_target("policy.head", twin)
        self.optimizer = self.make_optimizer({"policy": lr}, optimizer, max_grad_norm)
        self.step = context.pure(self._step)

    @classmethod
    def option_conflicts(cls, options: Mapping[str, Any], context: Context) -> list[tuple[str, dict[str, Any]]]:
        return value_heads.conflicts(options)

    def learn(self, batch: Batch) -> Update:
        metrics, value, target = self.step(batch)
        if (self.updates + 1) % self.target_every == 0:
            self.target_encoder.follow(1.0)
            self.target_head.follow(1.0)
        return Update(metrics, self.td_error(batch, value, target))

    def state_values(self, observation: Tree) -> Tensor:
        return self.policy.greedy_values(observation)

    def regression(
        self, batch: Batch, output: Tensor, following: Tensor, reward: Tensor, discount: Tensor
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the prediction, its TD target and the samples' weights. `following` is the next step's output."""
        return output, self._values.target(following, reward, discount), batch.weight

    def _step(self, batch: Batch) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        values, policy = self._values, self.policy
        observation, action, reward, discount, next_observation = returns.n_step(batch, self.context.heads)
        with torch.no_grad():
            next_output = self.target_head(self.target_encoder(self.for_the_target(next_observation, batch)))
            ranking = (
                policy.learned_values(next_observation) if self.double else policy.scores(next_output, next_observation)
            )
            following = values.at_action(next_output, ranking.argmax(-1))

        features = policy.encoder(observation)
        output = values.at_action(policy.head(features), action)  # [B, S * atoms]
        output, target, weight = self.regression(batch, output, following, reward, discount)
        loss = values.loss(output, target, weight)
        norm = self.optimizer.minimize(self.with_added_loss(loss, batch, features))
        metrics = {"loss": loss.detach(), "grad_norm": norm, **values.metrics(target)}
        return metrics, values.mean(output.detach()), values.mean_of_target(target)
