"""Curiosity-driven Exploration by Self-supervised Prediction (Pathak et al., 2017)."""

from typing import Any

import torch
from torch import Tensor, nn

from longrein.core.component import Context
from longrein.core.ranges import Count, Fraction, Scheduled, Widths
from longrein.networks import MLP, Optimizer
from longrein.networks.action_features import ActionFeatures
from longrein.reward_signals.learned import LearnedSignal, Moves


class Curiosity(LearnedSignal):
    """Rewards a forward model's error in predicting the next observation's features (Pathak et al., 2017).

    The features are layer-normalised, and learn only from an inverse model, which predicts the action from them.
    Otherwise the forward loss would shrink them, and the bonus with them.

    Args:
        features: The number of features.
        forward_weight: The forward model's share of the loss. The inverse model has the rest.

    Metrics:
        forward_loss: The forward model's mean squared error.
        inverse_loss: The inverse model's cross-entropy or squared error.
    """

    def __init__(
        self,
        context: Context,
        *,
        strength: Scheduled = 0.01,
        gamma: Fraction = 0.9,
        lr: Scheduled = 3e-3,
        hidden: Widths = (64,),
        features: Count = 32,
        forward_weight: Fraction = 0.2,
        **shared: Any,
    ) -> None:
        super().__init__(context, strength=strength, gamma=gamma, **shared)
        self.forward_weight = forward_weight
        encoder = self.new_encoder()
        self.actions = ActionFeatures(context.spaces)
        norm = nn.LayerNorm(features, elementwise_affine=False)
        self.features = nn.Sequential(encoder, MLP(encoder.size, hidden, features, output_gain=1.0), norm)
        self.forward_model = MLP(features + self.actions.size, hidden, features)
        self.inverse_model = MLP(2 * features, hidden, self.actions.size)
        networks = nn.ModuleList([self.actions, self.features, self.forward_model, self.inverse_model])
        self.optimizer = Optimizer(context, networks.to(context.device).parameters(), lr)
        self.step = context.pure(self._step)

    def bonus(self, moves: Moves) -> Tensor:
        return self._surprise(self.features(moves.observation), moves.action, self.features(moves.next_observation))

    def learn(self, moves: Moves, share: Tensor) -> dict[str, Tensor]:
        return self.step(moves, share)

    def _surprise(self, before: Tensor, action: Tensor, after: Tensor) -> Tensor:
        predicted = self.forward_model(torch.cat([before.detach(), self.actions(action)], -1))
        return (predicted - after.detach()).square().mean(-1)

    def _step(self, moves: Moves, share: Tensor) -> dict[str, Tensor]:
        before, after = self.features(moves.observation), self.features(moves.next_observation)
        forward_loss = (self._surprise(before, moves.action, after) * share).sum()
        guess = self.inverse_model(torch.cat([before, after], -1))
        inverse_loss = (self.actions.loss(guess, moves.action) * share).sum()
        self.optimizer.minimize(self.forward_weight * forward_loss + (1 - self.forward_weight) * inverse_loss)
        return {"forward_loss": forward_loss.detach(), "inverse_loss": inverse_loss.detach()}
