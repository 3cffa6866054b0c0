"""Exploration via Elliptical Episodic Bonuses (Henaff et al., 2022)."""

from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn

from longrein.core.component import Context
from longrein.core.experience import Step
from longrein.core.ranges import Count, Positive, Scheduled, Widths
from longrein.core.tree import Tree
from longrein.networks import MLP, ActionFeatures, Optimizer
from longrein.reward_signals.learned import LearnedSignal, Moves


class E3B(LearnedSignal):
    """Pays for an observation whose features lie outside the ellipse of its episode so far (Henaff et al., 2022).

    The bonus is `f' C^-1 f`, where f are the next observation's features, and C is `ridge` times the identity plus the
    sum of `f f'` over the episode's earlier steps. The features learn from an inverse model, which predicts the action,
    so they leave out what the agent cannot control. A step's bonus is fixed when the step is collected.

    Args:
        features: The number of features.
        ridge: The multiple of the identity with which C begins each episode.

    Metrics:
        inverse_loss: The inverse model's cross-entropy or squared error.
    """

    ignores_goals = True

    def __init__(
        self,
        context: Context,
        *,
        strength: Scheduled = 0.001,
        lr: Scheduled = 1e-3,
        hidden: Widths = (64,),
        features: Annotated[Count, Field(ge=3)] = 32,
        ridge: Positive = 0.1,
        epochs: Count = 1,
        **shared: Any,
    ) -> None:
        super().__init__(context, strength=strength, epochs=epochs, **shared)
        self.ridge = ridge
        encoder, norm = self.new_encoder(), nn.LayerNorm(features, elementwise_affine=False)
        self.features = nn.Sequential(encoder, MLP(encoder.size, hidden, features, output_gain=1.0), norm)
        self.actions = ActionFeatures(context.spaces)
        self.inverse_model = MLP(2 * features, hidden, self.actions.size)
        networks = nn.ModuleList([self.features, self.actions, self.inverse_model]).to(context.device)
        self.optimizer = Optimizer(context, networks.parameters(), lr)
        # Each env's inverse of C. In float32, the rounding of thousands of updates could make it indefinite.
        self.inverses = torch.zeros(context.num_envs, features, features, dtype=torch.float64, device=context.device)
        self.visit, self.step = context.pure(self._visit), context.pure(self._step)

    def record(self, step: Step) -> Tensor:
        return self.visit(*self.context.tensors((step.next_observation, step.time == 0)))

    def bonus(self, moves: Moves) -> Tensor:
        return moves.recorded

    def learn(self, moves: Moves, share: Tensor) -> dict[str, Tensor]:
        return {"inverse_loss": self.step(moves, share)}

    @torch.no_grad()
    def _visit(self, observation: Tree, begins: Tensor) -> Tensor:
        """Return each env's bonus, and add its features to its ellipse by the Sherman-Morrison formula."""
        features = self.features(observation).double()
        first = torch.eye(features.shape[1], dtype=features.dtype, device=features.device) / self.ridge
        inverses = torch.where(begins[:, None, None], first, self.inverses)
        pulled = (inverses * features.unsqueeze(1)).sum(-1)
        bonus = (pulled * features).sum(-1)
        self.inverses.copy_(inverses - pulled.unsqueeze(2) * pulled.unsqueeze(1) / (1 + bonus)[:, None, None])
        return bonus.float()

    def _step(self, moves: Moves, share: Tensor) -> Tensor:
        pair = torch.cat([self.features(moves.observation), self.features(moves.next_observation)], -1)
        loss = (self.actions.loss(self.inverse_model(pair), moves.action) * share).sum()
        self.optimizer.minimize(loss)
        return loss.detach()
