"""Generative Adversarial Imitation Learning (Ho and Ermon, 2016), with absorbing states (Kostrikov et al., 2019),
a gradient penalty and, optionally, the variational discriminator bottleneck (Peng et al., 2019)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from longrein import datasets
from longrein.core import tree
from longrein.core.component import Context
from longrein.core.experience import Batch
from longrein.core.ranges import NonNegative, Positive, Scheduled, Widths
from longrein.core.traits import Trait
from longrein.errors import LongreinError
from longrein.networks import MLP, Optimizer
from longrein.networks.action_features import ActionFeatures
from longrein.reward_signals.learned import LearnedSignal, Moves

_CODE_SIZE = 32
_MULTIPLIER_RATE = 5e-4
_LONGEST_HORIZON = 1000
_LEAST_ABSORBED = 0.1  # Without this floor on the absorbing state's share of time, its reward would have no bound.
_FRESH_WINDOW, _REPLAY_WINDOW = 2048, 32_768  # labelled steps over which the agent's terminations are counted


class GAIL(LearnedSignal):
    """Rewards `log D - log(1 - D)`, where D is a discriminator's probability that a step is from the demonstrations.

    An episode that terminates is taken to stay in one absorbing state for ever, so that neither ending nor going on
    pays in itself. The network judges real steps alone. What an ideal discriminator would pay in the absorbing state
    follows from how often the agent and the demonstrations terminate. That amount is taken off every reward, which
    changes no policy's rank and leaves nothing to pay after a termination.

    Args:
        dataset: The demonstrations, in any form that the run's `dataset` takes.
        use_actions: Whether the discriminator sees the observation and the action. Otherwise it sees the observation
            and the next one.
        gradient_penalty: The weight of the discriminator's squared gradient in its loss.
        bottleneck: Give the discriminator a variational bottleneck (Peng et al., 2019).
        kl_target: The information that the bottleneck may pass, as a KL divergence.

    Metrics:
        loss: The discriminator's cross-entropy.
        gradient_penalty: Its squared gradient.
        policy_score: Its mean probability for the agent's steps.
        expert_score: Its mean probability for the demonstrations' steps.
        kl: The information that passes the bottleneck, if there is one.
    """

    needs = (Trait.VALUE_HEADS, Trait.RAW_OBSERVATIONS)
    transient = ("_demonstrations", "_afterlife", "_expert_rate")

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
        self._afterlife = self.gamma / max(1 - self.gamma, 1 / _LONGEST_HORIZON) * self.episodic
        self.checksum = self._demonstrations.checksum()
        self.encoder, self.actions = self.new_encoder(), ActionFeatures(context.spaces)
        terminations, ranks = 0, context.world
        for chunk in self._demonstrations.chunks():
            if count := len(chunk.reward) // ranks.size:  # The statistics are pooled, so each rank takes a part.
                self.encoder.accumulate(
                    tree.take(chunk.next_observation, slice(ranks.rank * count, (ranks.rank + 1) * count))
                )
            terminations += int(chunk.terminated.sum())
        self._expert_rate = torch.tensor(terminations / len(self._demonstrations), device=context.device).float()
        self.recent = torch.zeros(2, device=context.device)  # the agent's recent terminations, and its recent steps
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
        own_rate = (self.recent[0] + self._expert_rate) / (self.recent[1] + 1)
        real = 1 / (1 + self._afterlife * torch.stack([self._expert_rate, own_rate]))  # each side's share of real steps
        expert, own = (real / (1 - real).clamp(min=_LEAST_ABSORBED)).log()
        return self._judge(self._inputs(moves))[0] + expert - own

    def update(self, batch: Batch) -> None:
        if batch.fresh:
            terminated, weight, window = batch.terminated, batch.mask.float(), _FRESH_WINDOW
        else:
            terminated, window = batch.terminated[:, 0], _REPLAY_WINDOW
            weight = torch.ones_like(batch.reward[:, 0]) if batch.weight is None else batch.weight
        kept = max(1 - weight.numel() * self.context.world.size / window, 0)
        self.recent.mul_(kept).add_(self.context.world.sum(torch.stack([(terminated * weight).sum(), weight.sum()])))
        super().update(batch)

    def learn(self, moves: Moves, share: Tensor) -> dict[str, Tensor]:
        count, tensors = len(share), self.context.tensors
        expert = self.moves_of(self._demonstrations.steps(self.rng.integers(len(self._demonstrations), size=count)))
        blend = tensors(self.rng.random((count, 1), np.float32))
        return self.step(moves, expert, share, blend, self.noise(2, count, _CODE_SIZE) if self.bottleneck else None)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state.get("checksum", self.checksum) != self.checksum:
            raise LongreinError("GAIL's demonstrations have changed since this run began. Put the old ones back.")
        super().load_state_dict(state)

    def _inputs(self, moves: Moves) -> Tensor:
        second = self.actions(moves.action) if self.use_actions else self.encoder(moves.next_observation)
        return torch.cat([self.encoder(moves.observation), second], -1)

    def _judge(self, inputs: Tensor, noise: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the logit of D, and the information (a KL divergence) that passed the bottleneck."""
        code = self.body(inputs)
        information = torch.zeros_like(code[..., 0])
        if self.bottleneck:
            code, log_std = code.chunk(2, -1)
            information = (0.5 * (code.square() + (2 * log_std).exp() - 1) - log_std).sum(-1)
            code = code if noise is None else code + log_std.exp() * noise
        return self.head(code).squeeze(-1), information

    def _step(
        self, agent: Moves, expert: Moves, share: Tensor, blend: Tensor, noise: Tensor | None
    ) -> dict[str, Tensor]:
        inputs = torch.stack([self._inputs(agent), self._inputs(expert)])
        (agent_logit, expert_logit), information = self._judge(inputs, noise)
        loss = ((functional.softplus(agent_logit) + functional.softplus(-expert_logit)) * share).sum()

        between = torch.lerp(inputs[0], inputs[1], blend).detach().requires_grad_()
        (slope,) = torch.autograd.grad(self._judge(between)[0].sum(), between, create_graph=True)
        # Centred on 0, the penalty lets D be flat once the imitation is perfect.
        penalty = (slope.square().sum(-1) * share).sum()

        kl = (information * share).sum() / 2
        self.optimizer.minimize(loss + self.gradient_penalty * penalty + self.multiplier * kl)
        metrics = {
            "loss": loss,
            "gradient_penalty": penalty,
            "policy_score": (agent_logit.sigmoid() * share).sum(),
            "expert_score": (expert_logit.sigmoid() * share).sum(),
        }
        if self.bottleneck:
            self.multiplier.add_(_MULTIPLIER_RATE * (self.context.world.mean(kl.detach()) - self.kl_target)).clamp_(
                min=0
            )
            metrics["kl"] = kl
        return {name: value.detach() for name, value in metrics.items()}
