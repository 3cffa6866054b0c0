"""Generative Adversarial Imitation Learning (Ho and Ermon, 2016), with absorbing states (Kostrikov et al., 2019),
a gradient penalty and, optionally, the variational discriminator bottleneck (Peng et al., 2019)."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from longrein import datasets
from longrein.core.component import Context
from longrein.core.ranges import NonNegative, Positive, Scheduled, Widths
from longrein.core.traits import Trait
from longrein.errors import LongreinError
from longrein.networks import MLP, Optimizer
from longrein.networks.action_features import ActionFeatures
from longrein.reward_signals.learned import LearnedSignal, Moves

_CODE_SIZE = 32
_MULTIPLIER_RATE = 5e-4
_LONGEST_AFTERLIFE = 1000


class GAIL(LearnedSignal):
    """Pays `log D - log(1 - D)`, where D is a discriminator's belief that a step is from the demonstrations.

    It sees the observation and the action or, without `use_actions`, the observation and the next one. An episode that
    terminates is taken to stay in its last observation for ever, without acting. The discriminator judges that
    absorbing state too, and the terminal step is paid all that it earns. So neither ending nor going on pays in itself.
    """

    needs = (Trait.VALUE_HEADS, Trait.RAW_OBSERVATIONS)
    transient = ("_demonstrations", "_afterlife")
    largest = math.inf  # A terminal step may be paid hundreds of times as much as another.

    def __init__(
        self,
        context: Context,
        *,
        dataset: datasets.DatasetNames,
        use_actions: bool = True,
        lr: Scheduled = 1e-3,
        hidden: Widths = (64, 64),
        gradient_penalty: NonNegative = 1.0,
        bottleneck: bool = False,
        kl_target: Positive = 0.5,
        **shared: Any,
    ) -> None:
        super().__init__(context, **shared)
        self.use_actions, self.gradient_penalty = use_actions, gradient_penalty
        self.bottleneck, self.kl_target = bottleneck, kl_target
        self._demonstrations = (context.load_dataset or datasets.load)(dataset, context.spaces)
        # The discounted number of steps after a termination. A return that runs on into the next episode has none.
        self._afterlife = self.gamma / max(1 - self.gamma, 1 / _LONGEST_AFTERLIFE) * self.episodic
        self.checksum = self._demonstrations.checksum()
        self.encoder, self.actions = self.new_encoder(), ActionFeatures(context.spaces)
        for chunk in self._demonstrations.chunks():
            self.encoder.accumulate(chunk.next_observation)
        inputs = self.encoder.size + (self.actions.size if use_actions else self.encoder.size)
        self.body = MLP(inputs, hidden, 2 * _CODE_SIZE if bottleneck else 1, "tanh")
        self.head = nn.Linear(_CODE_SIZE, 1) if bottleneck else nn.Identity()
        self.multiplier = torch.zeros((), device=context.device)  # of the bottleneck's constraint
        networks = nn.ModuleList([self.encoder, self.actions, self.body, self.head])
        self.optimizer = Optimizer(context, networks.to(context.device).parameters(), lr)
        self.step = context.pure(self._step)

    @classmethod
    def option_conflicts(cls, options: Mapping[str, Any], context: Context) -> list[tuple[str, dict[str, Any]]]:
        if not options["dataset"]:
            return [("it needs demonstrations", {"dataset": "PATH"})]
        datasets.require_fit(options["dataset"], context.spaces)
        return super().option_conflicts(options, context)

    def bonus(self, moves: Moves) -> Tensor:
        logit, absorbed = self._judge(self._inputs(moves))[0]
        return logit + self._afterlife * moves.terminated * absorbed

    def learn(self, moves: Moves, share: Tensor) -> dict[str, Tensor]:
        count, tensors = len(share), self.context.tensors
        expert = self.moves_of(self._demonstrations.steps(self.rng.integers(len(self._demonstrations), size=count)))
        blend = tensors(self.rng.random((count, 1), np.float32))
        return self.step(moves, expert, share, blend, self.noise(2, 2, count, _CODE_SIZE) if self.bottleneck else None)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state.get("checksum", self.checksum) != self.checksum:
            raise LongreinError("GAIL's demonstrations have changed since this run began. Put the old ones back.")
        super().load_state_dict(state)

    def _inputs(self, moves: Moves) -> Tensor:
        """`[2, N, inputs]`: each step, and the absorbing state that would follow it."""
        before, after = self.encoder(moves.observation), self.encoder(moves.next_observation)
        second = self.actions(moves.action) if self.use_actions else after
        resting = torch.zeros_like(second) if self.use_actions else after
        return torch.stack([torch.cat([before, second], -1), torch.cat([after, resting], -1)])

    def _shares(self, moves: Moves, share: Tensor) -> Tensor:
        """`[2, N]` like the inputs, and summing to 1."""
        both = torch.stack([share, share * moves.terminated * self._afterlife])
        return both / both.sum()

    def _judge(self, inputs: Tensor, noise: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The logit of D, and the information that passed the bottleneck."""
        code = self.body(inputs)
        information = torch.zeros_like(code[..., 0])
        if self.bottleneck:
            code, log_std = code.chunk(2, -1)
            information = (0.5 * (code.square() + (2 * log_std).exp() - 1) - log_std).sum(-1)
            code = code if noise is None else code + log_std.exp() * noise
        return self.head(code).squeeze(-1), information

    def _step(self, own: Moves, expert: Moves, share: Tensor, blend: Tensor, noise: Tensor | None) -> dict[str, Tensor]:
        inputs = torch.stack([self._inputs(own), self._inputs(expert)])
        (own_logit, expert_logit), information = self._judge(inputs, noise)
        own_share, expert_share = shares = torch.stack([self._shares(own, share), self._shares(expert, share)])
        loss = (functional.softplus(own_logit) * own_share + functional.softplus(-expert_logit) * expert_share).sum()

        between = torch.lerp(inputs[0, 0], inputs[1, 0], blend).detach().requires_grad_()
        (slope,) = torch.autograd.grad(self._judge(between)[0].sum(), between, create_graph=True)
        # Centred on 0, the penalty lets D be flat once the imitation is perfect. It weighs as much as the steps do.
        penalty = (slope.square().sum(-1) * shares[:, 0].mean(0)).sum()

        kl = (information * shares).sum() / 2
        self.optimizer.minimize(loss + self.gradient_penalty * penalty + self.multiplier * kl)
        metrics = {
            "loss": loss,
            "gradient_penalty": penalty,
            "policy_score": (own_logit.sigmoid() * own_share).sum(),
            "expert_score": (expert_logit.sigmoid() * expert_share).sum(),
        }
        if self.bottleneck:
            self.multiplier.add_(_MULTIPLIER_RATE * (kl.detach() - self.kl_target)).clamp_(min=0)
            metrics["kl"] = kl
        return {name: value.detach() for name, value in metrics.items()}
