"""The interface of an agent."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from longrein.core.component import Component, Context
from longrein.core.experience import Batch, Step, Update
from longrein.networks.policy import Policy


class Agent(Component, ABC):
    """A subclass sets `policy` and writes `learn`."""

    group = "agent"
    policy: Policy

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.updates = 0  # gradient steps before the current call of `learn`

    @abstractmethod
    def learn(self, batch: Batch) -> Update:
        """Improve the policy from a labelled batch."""

    def observe(self, step: Step) -> None:
        """See each step as it is stored."""
        self.policy.encoder.accumulate(step.observation)

    def update(self, batch: Batch) -> Update:
        """Learn, and only then let the observation normalisation move."""
        result = self.learn(batch)
        self.updates += result.gradient_steps
        self.logged.add(result.metrics)
        self.policy.encoder.publish()
        return result

    def td_error(self, batch: Batch, values: Tensor, target: Tensor) -> Tensor | None:
        """`[B]`, if the batch is prioritised, from `values` of `[B, S]` or `[critics, B, S]`. Their mean is
        logged at every tenth update."""
        combine = self.context.heads.combine
        if self.updates % 10 == 0:
            self.log(value=combine(values).mean())
        if batch.weight is None:
            return None
        return combine(target - values).abs().view(-1, len(target)).mean(0)

    def learned_tensors(self) -> dict[str, Tensor]:
        """The weights and normalisation of all the agent's networks, by name."""
        parts = vars(self).items()
        networks = nn.ModuleDict({name: part for name, part in parts if isinstance(part, nn.Module)})
        found = networks.state_dict() | {name: part for name, part in parts if isinstance(part, nn.Parameter)}
        return {name: value for name, value in found.items() if isinstance(value, Tensor)}
