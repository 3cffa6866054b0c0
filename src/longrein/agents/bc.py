"""Behaviour cloning (Pomerleau, 1989). With `hook=[teacher]` it is DAgger (Ross et al., 2011)."""

from collections.abc import Sequence

from torch import Tensor

from longrein.agents.base import Agent
from longrein.core import tree
from longrein.core.component import Component, Context
from longrein.core.experience import Batch, Update
from longrein.core.ranges import Activation, Recipe, Scheduled, Widths
from longrein.core.traits import Trait
from longrein.core.tree import Tree
from longrein.networks import Network, Policy
from longrein.networks.action_features import ActionFeatures


class _Imitator(Policy):
    def __init__(self, context: Context, hidden: Sequence[int], activation: str, normalize: bool) -> None:
        network = Network.of(context)
        super().__init__(network.encoder(normalize))
        self.actions = ActionFeatures(context.spaces)
        self.head = network.actor(self.encoder.size, hidden, self.actions.size, activation, context.layer)
        self.to(context.device)

    def forward(self, observation: Tree) -> Tensor:
        return self.actions.predicted(self.encoder.restrict(self.head(self.encoder(observation)), observation))


class BC(Agent):
    """Predicts the stored action: by cross-entropy if it is discrete, else by squared error.

    Metrics:
        loss: The cross-entropy or the squared error of the predicted actions.
    """

    action_kinds = Component.action_kinds
    takes_masks = logs_dormant_units = True
    offers = (Trait.OFF_POLICY, Trait.IMITATION, Trait.MEMORY)
    needs = (Trait.TRANSITIONS, Trait.DEMONSTRATIONS)

    def __init__(
        self,
        context: Context,
        *,
        lr: Scheduled = 1e-3,
        hidden: Widths = (256, 256),
        activation: Activation = "relu",
        normalize_observations: bool = True,
        optimizer: Recipe | None = None,
    ) -> None:
        super().__init__(context)
        self.policy: _Imitator = _Imitator(context, hidden, activation, normalize_observations)
        self.optimizer = self.make_optimizer({"policy": lr}, optimizer)
        self.step = context.pure(self._step)

    def learn(self, batch: Batch) -> Update:
        return Update(self.step(batch))

    def _step(self, batch: Batch) -> dict[str, Tensor]:
        observation, action = tree.take((batch.observation, batch.action), (slice(None), 0))
        features = self.policy.encoder(observation)
        output = self.policy.encoder.restrict(self.policy.head(features), observation)
        loss = self.policy.actions.loss(output, action).mean()
        norm = self.optimizer.minimize(self.with_added_loss(loss, batch, features))
        return {"loss": loss.detach(), "grad_norm": norm}
