"""Deep Q-networks (Mnih et al., 2015), with double Q-learning (van Hasselt et al., 2016) and the dueling
architecture (Wang et al., 2016) as options."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from longrein.agents.base import Agent
from longrein.core import returns
from longrein.core.component import Context
from longrein.core.experience import Batch, Update
from longrein.core.ranges import Activation, Count, Positive, Recipe, Scheduled, Widths
from longrein.core.traits import Trait
from longrein.core.tree import Tree
from longrein.networks import Encoder, Network, Policy
from longrein.networks.recurrent import for_the_target


class _QHead(nn.Module):
    """From features to `[B, actions * S]`: the first action's heads, then the second's, and so on."""

    def __init__(self, context: Context, inputs: int, hidden: Sequence[int], activation: str, dueling: bool) -> None:
        super().__init__()
        self._dueling = dueling
        self._shape = (-1, context.spaces.actions.size + dueling, context.heads.count)
        self.mlp = Network.of(context).actor(inputs, hidden, self._shape[1] * self._shape[2], activation, context.layer)

    def forward(self, features: Tensor) -> Tensor:
        output = self.mlp(features)
        if not self._dueling:
            return output
        value, advantage = output.view(self._shape).tensor_split([1], 1)
        return (value + advantage - advantage.mean(1, keepdim=True)).flatten(1)


class _QPolicy(Policy):
    def __init__(self, context: Context, encoder: Encoder, head: _QHead) -> None:
        super().__init__(encoder)
        self.head = head
        self._heads = context.heads

    def values(self, inputs: Tree) -> Tensor:
        return self.encoder.restrict(self._heads.per_action(self.head(self.encoder(inputs))), inputs)

    def forward(self, observation: Tree) -> Tensor:
        return self.values(observation).argmax(-1)


class DQN(Agent):
    """Regresses the value of the action taken on a target network's value of the best next one."""

    action_kinds = ("discrete",)
    takes_masks = True
    offers = (
        Trait.OFF_POLICY,
        Trait.ACTION_VALUES,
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
        lr: Scheduled = 5e-4,
        hidden: Widths = (256, 256),
        activation: Activation = "relu",
        normalize_observations: bool = False,
        double: bool = False,
        dueling: bool = False,
        target_every: Count = 250,
        max_grad_norm: Positive | None = 10.0,
        optimizer: Recipe | None = None,
    ) -> None:
        super().__init__(context)
        self.double, self.target_every = double, target_every
        encoder = Network.of(context).encoder(normalize_observations)
        # The twin is built, not copied, so that noisy layers give it noise of its own.
        head, twin = (_QHead(context, encoder.size, hidden, activation, dueling) for _ in range(2))
        self.policy: _QPolicy = _QPolicy(context, encoder, head)
        self.target_encoder, self.target_head = self._trailing("policy.encoder"), self._trailing("policy.head", twin)
        self.optimizer = self._optimizing({"policy": lr}, optimizer, max_grad_norm)
        self.step = context.pure(self._step)

    def learn(self, batch: Batch) -> Update:
        metrics, value, target = self.step(batch)
        if (self.updates + 1) % self.target_every == 0:
            self.target_encoder.follow(1.0)
            self.target_head.follow(1.0)
        return Update(metrics, self.td_error(batch, value, target))

    def _step(self, batch: Batch) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        heads = self.context.heads
        observation, action, reward, discount, next_observation = returns.n_step(batch, heads)
        with torch.no_grad():
            next_values = self.target_head(self.target_encoder(for_the_target(next_observation)))
            ranking = self.policy.head(self.policy.encoder(next_observation)) if self.double else next_values
            best = self.policy.encoder.restrict(heads.per_action(ranking), next_observation).argmax(-1)
            target = torch.addcmul(reward, discount, heads.at_action(next_values, best))  # [B, S]

        features = self.policy.encoder(observation)
        value = heads.at_action(self.policy.head(features), action)
        loss = returns.regression_loss(functional.huber_loss, value, target, batch.weight)
        self.optimizer.minimize(self._with_added(loss, batch, features))
        return {"loss": loss.detach()}, value.detach(), target
