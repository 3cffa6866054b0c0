"""Exploration by Random Network Distillation (Burda et al., 2019)."""

from typing import Any

from torch import Tensor, nn

from longrein.core.component import Context
from longrein.core.ranges import Count, Fraction, Scheduled, Widths
from longrein.core.tree import Tree
from longrein.networks import MLP, Optimizer
from longrein.reward_signals.learned import LearnedSignal, Moves


class RND(LearnedSignal):
    """Rewards the error in predicting a fixed random network's output for the next observation (Burda et al., 2019).

    The error is small where the agent has often been.

    Args:
        features: The number of outputs of the two networks.

    Metrics:
        loss: The predictor's mean squared error.
    """

    def __init__(
        self,
        context: Context,
        *,
        strength: Scheduled = 0.01,
        gamma: Fraction = 0.9,
        lr: Scheduled = 1e-3,
        hidden: Widths = (64, 64),
        features: Count = 32,
        **shared: Any,
    ) -> None:
        super().__init__(context, strength=strength, gamma=gamma, **shared)
        encoders = self.new_encoder(), self.new_encoder()
        self.target, self.predictor = (
            nn.Sequential(encoder, MLP(encoder.size, hidden, features, output_gain=1.0)).to(context.device)
            for encoder in encoders
        )
        self.target.requires_grad_(False)
        self.optimizer = Optimizer(context, self.predictor.parameters(), lr)
        self.step = context.pure(self._step)

    def bonus(self, moves: Moves) -> Tensor:
        return self.prediction_errors(moves.next_observation).square().mean(-1)

    def prediction_errors(self, observation: Tree) -> Tensor:
        """The predictor's error in each of the target's outputs, `[N, features]`."""
        return self.predictor(observation) - self.target(observation)

    def predictor_loss(self, moves: Moves) -> Tensor:
        """The predictor's loss on each transition, `[N]`."""
        return self.bonus(moves)

    def learn(self, moves: Moves, share: Tensor) -> dict[str, Tensor]:
        return {"loss": self.step(moves, share)}

    def _step(self, moves: Moves, share: Tensor) -> Tensor:
        loss = (self.predictor_loss(moves) * share).sum()
        self.optimizer.minimize(loss)
        return loss.detach()
