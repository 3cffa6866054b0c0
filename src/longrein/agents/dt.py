"""Decision Transformer: Reinforcement Learning via Sequence Modeling (Chen et al., 2021)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from longrein.agents.base import Agent, Roles
from longrein.core import tree
from longrein.core.component import Context
from longrein.core.experience import Batch, Step, Update
from longrein.core.ranges import Count, Fraction, NonNegative, Positive, Real, Recipe, Scheduled, Widths
from longrein.core.traits import Trait
from longrein.core.tree import Tree
from longrein.networks import MLP, Encoder, Network, Policy
from longrein.networks.action_features import ActionFeatures
from longrein.networks.encoder import flatten
from longrein.networks.memory import Memory
from longrein.networks.transformer import CausalTransformer, sinusoids

_FIELDS = ("observation", "action", "return_to_go", "time", "mask")


class _RollingContext(Memory):
    """Carries each env's latest steps, laid out and padded like a segment of the buffer.

    The newest action is not known yet, and no output depends on it.
    """

    reads_rewards = True

    def __init__(self, context: Context, target_return: float) -> None:
        super().__init__(context)
        self._target_return, actions = target_return, context.spaces.actions
        self._no_action = context.tensors(actions.to_agent(np.zeros((1, *actions.shape), actions.dtype)) * 0)

    def start(self, count: int) -> Tree:
        time, to_go = self.context.tensors((np.zeros(count, np.int64), np.full(count, float(self._target_return))))
        return {"time": time, "to_go": to_go, "window": None}

    def recall(self, carry: Tree, observation: Tree) -> tuple[Tree, Tree, dict[str, Tensor]]:
        time, starting = carry["time"], carry["time"] == 0
        action = self._no_action.repeat_interleave(len(time), 0)
        newest = (observation, action, carry["to_go"].float(), time, torch.zeros_like(starting))
        padding = tree.apply(lambda leaf: torch.stack([leaf] * self.context.window, 1), newest)

        def moved_on(old: Tensor, new: Tensor) -> Tensor:
            return new.where(starting.view(-1, *[1] * (new.ndim - 1)), torch.cat([old[:, 1:], new[:, :1]], 1))

        window = tree.apply(moved_on, carry["window"] or padding, padding)
        window[-1][:, -1] = True
        return dict(zip(_FIELDS, window, strict=True)), carry | {"window": window}, {}

    def remember(self, carry: Tree, action: Tensor, reward: Tensor) -> Tree:
        observations, actions, *others = carry["window"]
        window = (observations, torch.cat([actions[:, :-1], action[:, None]], 1), *others)
        return {"time": carry["time"] + 1, "to_go": carry["to_go"] - reward, "window": window}

    def forget(self, carry: Tree, ended: Tensor) -> Tree:
        return carry | {"time": carry["time"] * ~ended, "to_go": carry["to_go"].masked_fill(ended, self._target_return)}

    def aimed_at(self, carry: Tree, returns: Tensor) -> Tree:
        return carry | {"to_go": returns}


class _SequencePolicy(Policy):
    best_return: Tensor

    def __init__(
        self, context: Context, encoder: Encoder, body: nn.Module, hidden: Widths, return_scale: float
    ) -> None:
        super().__init__(encoder)
        self.actions, self.body = ActionFeatures(context.spaces), body
        self.width, self.return_scale = hidden[0], return_scale
        self.target_return: float | None = None
        self.register_buffer("best_return", torch.tensor(torch.finfo().min))
        sizes, network = (1, encoder.size, self.actions.size), Network.of(context)
        self.embeddings = nn.ModuleList(nn.Linear(size, self.width) for size in sizes)
        if not network.is_plain:  # The transformer stays as it is, so a torso embeds the observation.
            self.embeddings[1] = network.actor(encoder.size, hidden[:1], self.width, "relu", context.layer)
        self.time_embedding, self.norm = nn.Linear(self.width, self.width), nn.LayerNorm(self.width)
        nn.init.normal_(self.time_embedding.weight, std=0.02 / self.width**0.5)  # as small as a new embedding table
        self.head = MLP(self.width, (), self.actions.size)
        self.to(context.device)

    def memory(self, context: Context) -> Memory:
        target = float(self.best_return) if self.target_return is None else self.target_return
        return _RollingContext(context, target)

    def outputs(self, segment: Mapping[str, Any], dropout: float = 0.0) -> Tensor:
        """Predict each step's action as `[B, T, size]`, from its return-to-go, its observation and earlier steps."""
        observation, action, return_to_go, time, mask = (segment[name] for name in _FIELDS)
        inputs = (
            return_to_go.unsqueeze(-1) / self.return_scale,
            self.encoder.windows(observation),
            self.actions(flatten(action)).unflatten(0, mask.shape),
        )
        tokens = torch.stack([embed(x) for embed, x in zip(self.embeddings, inputs, strict=True)], 2)  # [B, T, 3, W]
        tokens = self.norm(tokens + self.time_embedding(sinusoids(time, self.width)).unsqueeze(2))
        tokens = self.body(tokens.flatten(1, 2), mask.repeat_interleave(3, 1), dropout)
        return self.encoder.restrict(self.head(tokens[:, 1::3]), observation)

    def forward(self, segment: Mapping[str, Any]) -> Tensor:
        return self.actions.predicted(self.outputs(segment)[:, -1])


class DecisionTransformer(Agent):
    """Predicts each action from the return that is still to come and from the last `buffer.length` steps.

    Args:
        hidden: One width for each block of the transformer. All must be the same.
        attention_heads: The number of attention heads, which must divide the width.
        dropout: The chance of dropping a unit of the transformer.
        target_return: The return that the policy aims for. With null it is the best in the dataset.
        return_scale: The number by which returns are divided. It should be about the size of a return.
        weight_decay: The decoupled weight decay.

    Metrics:
        loss: The cross-entropy or the squared error of the predicted actions.
    """

    takes_masks = True
    offers = (Trait.OFF_POLICY,)
    roles = Roles(of_the_data=("policy.best_return",))
    needs = (Trait.SEGMENTS, Trait.DATASET)

    def __init__(
        self,
        context: Context,
        *,
        lr: Scheduled = "piecewise((0, 0), (1000, 1e-4))",
        hidden: Widths = (128, 128, 128),
        attention_heads: Count = 1,
        dropout: Fraction = 0.1,
        normalize_observations: bool = True,
        target_return: Real | None = None,
        return_scale: Positive = 1000.0,
        weight_decay: NonNegative = 1e-4,
        max_grad_norm: Positive | None = 0.25,
        optimizer: Recipe | None = None,
    ) -> None:
        super().__init__(context)
        self.dropout = dropout
        encoder = Network.of(context).encoder(normalize_observations)
        body = CausalTransformer(hidden[0], len(hidden), attention_heads)
        self.policy: _SequencePolicy = _SequencePolicy(context, encoder, body, hidden, return_scale)
        self.policy.target_return = target_return
        self.optimizer = self.make_optimizer({"policy": lr}, optimizer, max_grad_norm, weight_decay)
        self.step = context.pure(self._step)

    @classmethod
    def option_conflicts(cls, options: Mapping[str, Any], context: Context) -> list[tuple[str, dict[str, Any]]]:
        hidden = options["hidden"]
        if len(set(hidden)) != 1:
            width = max(hidden, default=128)
            return [("its blocks must all have one width", {"hidden": [width] * max(len(hidden), 1)})]
        if hidden[0] % options["attention_heads"]:
            return [("attention_heads must divide the width", {"attention_heads": 1})]
        return []

    def observe(self, step: Step) -> None:
        super().observe(step)
        best = step.env_return[step.env_done].max(initial=float(self.policy.best_return))
        self.policy.best_return.fill_(float(best))

    def learn(self, batch: Batch) -> Update:
        return Update(self.step(batch))

    def _step(self, batch: Batch) -> dict[str, Tensor]:
        outputs = self.policy.outputs(batch._asdict() | batch.columns, self.dropout)
        losses, mask = self.policy.actions.loss(flatten(outputs), flatten(batch.action)), batch.mask.flatten()
        loss = (losses * mask).sum() / (count := self.context.world.mean(mask.sum()))
        total = loss
        if self.batch_for_added_loss(batch):
            features = self.policy.encoder(flatten(batch.observation))
            total = self.with_added_loss(loss, batch, features, mask / count)
        return {"loss": loss.detach(), "grad_norm": self.optimizer.minimize(total)}
