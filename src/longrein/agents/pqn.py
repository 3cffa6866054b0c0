"""The parallelised Q-network (Gallici et al., 2025): Q(lambda) on fresh rollouts, with no replay or target network."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from longrein.agents import losses
from longrein.agents.base import Agent, Roles
from longrein.agents.dqn import _QHead, _QPolicy
from longrein.core import returns, tree
from longrein.core.component import Context
from longrein.core.experience import Batch, Update
from longrein.core.minibatches import batch_size_conflicts, minibatches
from longrein.core.ranges import Activation, Count, Fraction, Positive, Recipe, Scheduled, Widths
from longrein.core.traits import Trait
from longrein.core.tree import Tree
from longrein.networks import Network
from longrein.networks.encoder import flatten
from longrein.networks.value_heads import ValueHead


class PQN(Agent):
    """Several epochs of regression on each rollout's lambda-returns, which bootstrap from the greedy action.

    Args:
        q_lambda: Lambda of the returns. With 0 they are one-step Q-learning's targets.

    Metrics:
        loss: Half the mean squared error of the action values.
    """

    action_kinds = ("discrete",)
    takes_masks = logs_dormant_units = _values_use_the_actor = True
    offers = (Trait.OFF_POLICY, Trait.ACTION_VALUES, Trait.PLAIN_LAYERS, Trait.VALUE_HEADS, Trait.MEMORY)
    roles = Roles(other_values=("policy.head.mlp",))
    needs = (Trait.FRESH_TRAJECTORIES, Trait.UNBROKEN_STREAM)

    def __init__(
        self,
        context: Context,
        *,
        lr: Scheduled = 1e-3,
        hidden: Widths = (128, 128),
        activation: Activation = "relu",
        normalize_observations: bool = False,
        epochs: Count = 4,
        batch_size: Count = 256,
        q_lambda: Fraction = 0.65,
        dueling: bool = False,
        max_grad_norm: Positive | None = 10.0,
        optimizer: Recipe | None = None,
    ) -> None:
        super().__init__(context)
        self.epochs, self.batch_size, self.q_lambda = epochs, batch_size, q_lambda
        encoder = Network.of(context).encoder(normalize_observations)
        head = _QHead(context, encoder.size, hidden, activation, dueling)
        self.policy: _QPolicy = _QPolicy(context, encoder, head, ValueHead(context.heads, functional.mse_loss))
        self.optimizer = self.make_optimizer({"policy": lr}, optimizer, max_grad_norm)
        self.targets, self.step = context.pure(self._targets), context.pure(self._step)

    @classmethod
    def option_conflicts(cls, options: Mapping[str, Any], context: Context) -> list[tuple[str, dict[str, Any]]]:
        return batch_size_conflicts(options, context)

    def learn(self, batch: Batch) -> Update:
        heads, span = self.context.heads, self.context.sequences.span if self.context.sequences else 1
        target, results = self.targets(batch), list[Tensor]()
        for rows, share in minibatches(self, batch.mask, self.batch_size, self.epochs, span):
            result, value = self.step(batch, target, rows, share)
            if not results:
                self.log_value_fit(value, target[rows], share)
            results.append(result)
        loss, norm = torch.stack(results).mean(0)
        mean_target = (heads.combine(target) * batch.mask.flatten()).sum() / batch.mask.sum()
        metrics = {"loss": loss, "grad_norm": norm, "value": heads.in_env_units(mean_target)}
        return Update(metrics, gradient_steps=len(results))

    def state_values(self, observation: Tree) -> Tensor:
        return self.policy.greedy_values(observation)

    def describe(self) -> str:
        return f"Minibatches have {self.batch_size * self.context.world.size:,} steps (agent.batch_size)."

    @torch.no_grad()
    def _targets(self, batch: Batch) -> Tensor:
        """Return the lambda-returns, `[B * T, S]`.

        They are computed as a baseline plus its advantage estimate. The first step's baseline cancels, so 0 will do.
        """
        heads = self.context.heads
        next_values = self.state_values(flatten(batch.next_observation)).view_as(batch.signals)
        if not heads.all_episodic:
            shown = self.state_values(flatten(batch.observation)).view_as(batch.signals)
            onward = torch.cat([shown[:, 1:], self.state_values(batch.upcoming).unsqueeze(1)], 1)
            next_values = torch.where(heads.episodic, next_values, onward)
        values = torch.cat([torch.zeros_like(next_values[:, :1]), next_values[:, :-1]], 1)
        return (values + returns.advantages(batch, heads, values, next_values, self.q_lambda)).flatten(0, 1)

    def _step(self, batch: Batch, target: Tensor, rows: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
        heads = self.context.heads
        observation, action = tree.take(flatten((batch.observation, batch.action)), rows)
        features = self.policy.encoder(observation)
        value = heads.at_action(self.policy.head(features), action)
        loss = (losses.squared_errors(value, target[rows], heads).mean(-1) * share).sum() / 2
        norm = self.optimizer.minimize(self.with_added_loss(loss, batch, features, share, rows))
        return torch.stack([loss.detach(), norm]), value.detach()
