"""Decision Transformer: Reinforcement Learning via Sequence Modeling (Chen et al., 2021)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from longrein.agents.base import Agent
from longrein.core import tree
from longrein.core.component import Context
from longrein.core.experience import Batch, Step, Update
from longrein.core.ranges import Count, Fraction, NonNegative, Positive, Real, Recipe, Scheduled, Widths
from longrein.core.traits import Trait
from longrein.core.tree import Tree
from longrein.networks import MLP, Encoder, Memory, Network, Policy
from longrein.networks.action_features import ActionFeatures
from longrein.networks.encoder import flatten
from longrein.networks.transformer import CausalTransformer, sinusoids

_FIELDS = ("observation", "action", "return_to_go", "time", "mask")


class _RollingContext(Memory):
    """Each env's latest steps, laid out and padded like a segment of the buffer. The newest action is not
    known yet, and no output depends on it."""

    def __init__(self, context: Context, num_envs: int, target_return: float) -> None:
        super().__init__(context)
        self.target_return = target_return
        self.time, self.to_go = np.zeros(num_envs, np.int64), np.full(num_envs, target_return)
        self.window: Tree = None

    @property
    def reads_rewards(self) -> bool:
        return True

    def aim_at(self, returns: np.ndarray) -> None:
        self.to_go = returns

    def inputs(self, observation: Tree) -> Tree:
        actions, starting = self.context.spaces.actions, self.time == 0
        blank = actions.to_agent(np.zeros((len(starting), *actions.shape), actions.dtype)) * 0
        newest = (observation, blank, self.to_go.astype(np.float32), self.time, np.zeros_like(starting))
        padding = tree.apply(lambda leaf: leaf[:, None].repeat(self.context.window, 1), newest)
        window = self.window or padding
        self.window = tree.apply(lambda old, new: np.concatenate([old[:, 1:], new[:, :1]], 1), window, padding)
        tree.put(self.window, starting, tree.take(padding, starting))
        self.window[-1][:, -1] = True
        return self.context.tensors(dict(zip(_FIELDS, self.window, strict=True)))

    def record(self, action: np.ndarray, reward: np.ndarray) -> None:
        self.window[1][:, -1] = self.context.spaces.actions.to_agent(action)
        self.time, self.to_go = self.time + 1, self.to_go - reward

    def reset(self, ended: np.ndarray) -> None:
        self.time, self.to_go = self.time * ~ended, np.where(ended, self.target_return, self.to_go)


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
        nn.init.normal_(self.time_embedding.weight, std=0.02 / self.width**0.5)  # as faint at first as a fresh table
        self.head = MLP(self.width, (), self.actions.size)
        self.to(context.device)

    def memory(self, context: Context, num_envs: int) -> Memory:
        target = float(self.best_return) if self.target_return is None else self.target_return
        return _RollingContext(context, num_envs, target)

    def outputs(self, segment: Mapping[str, Any], dropout: float = 0.0) -> Tensor:
        """`[B, T, size]`: each step's action, from its return-to-go, its observation and the steps before."""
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
    """`hidden` has one entry per block, all of one width. The context is the buffer's `length`. Without a
    `target_return`, it aims for the best return in the dataset."""

    takes_masks = True
    offers = (Trait.OFF_POLICY,)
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
        outputs = self.policy.outputs({name: getattr(batch, name) for name in _FIELDS}, self.dropout)
        losses, mask = self.policy.actions.loss(flatten(outputs), flatten(batch.action)), batch.mask.flatten()
        loss = (losses * mask).sum() / mask.sum()
        total = loss
        if self.batch_for_added_loss(batch):
            total = self.with_added_loss(
                loss, batch, self.policy.encoder(flatten(batch.observation)), mask / mask.sum()
            )
        return {"loss": loss.detach(), "grad_norm": self.optimizer.minimize(total)}
