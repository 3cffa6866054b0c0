"""The one training loop."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

from torch import Tensor

from longrein.agents import Agent
from longrein.buffers import Buffer
from longrein.core.clock import Clock
from longrein.core.component import Component
from longrein.core.randomness import GlobalGenerators
from longrein.core.spaces import Spaces
from longrein.core.state import Stateful
from longrein.exploration import Exploration
from longrein.hooks import Hooks
from longrein.learner import Learner
from longrein.reward_signals import Signals
from longrein.sources.base import Source


@dataclass
class Experiment(Stateful):
    """The parts of a run. Its state is the union of theirs, and is restored in this order."""

    is_the_whole: ClassVar[bool] = True

    clock: Clock  # `clock.step` is the present step, and `clock.total` the last.
    agent: Agent  # The `Agent`.
    exploration: Exploration  # The `Exploration`.
    signals: Signals  # The reward signals. `signals.by_name` is a dict of them.
    buffer: Buffer  # The `Buffer`.
    hooks: Hooks
    source: Source  # Where steps come from. In a loop of your own, call `source.close()` at the end.
    generators: GlobalGenerators
    env_spaces: Spaces | None = None  # as the env has them, before any hook

    @property
    def learners(self) -> dict[str, Learner]:
        """The learner of each group of agents, by its name. A run with one agent has one, under an empty name."""
        return self.source.learners

    @property
    def updates(self) -> int:
        return sum(learner.agent.updates for learner in self.learners.values())

    def learned_tensors(self) -> dict[str, Tensor]:
        return {
            f"{group}{name}": tensor
            for group, learner in self._by_prefix().items()
            for name, tensor in learner.agent.learned_tensors().items()
        }

    def components(self) -> dict[str, Component]:
        """The parts that log, by the prefix of their metrics."""
        found: dict[str, Component] = {"episode": self.source}
        for group, learner in self._by_prefix().items():
            parts = learner.agent, learner.exploration, learner.buffer
            found |= {f"{part.group}/{group}".rstrip("/"): part for part in parts}
            signals = learner.signals.by_name if learner.signals else {}
            found |= {f"reward_signal/{group}{name}": signal for name, signal in signals.items()}
        return found | {f"hook/{name}": hook for name, hook in self.hooks.by_name.items()}

    def _by_prefix(self) -> dict[str, Learner]:
        return {f"{name}/" if len(self.learners) > 1 else "": learner for name, learner in self.learners.items()}


@dataclass
class GroupExperiment(Experiment):
    """An experiment with several agents. Its `agent`, `exploration`, `signals` and `buffer` are the first group's."""

    other_groups: dict[str, dict[str, Any]] = field(default_factory=dict)  # the other groups' parts, to be saved


def train(experiment: Experiment, running: Callable[[], bool]) -> None:
    """Collect and learn for as long as `running` returns true.

    It is called between iterations, when no part is in the middle of its work. So that is where a run evaluates, logs
    and saves checkpoints.
    """
    source, learners = experiment.source, experiment.learners.values()
    while running():
        for learner, steps in source.experience():
            learner.observe(steps)
        for learner in learners:
            for batch in learner.buffer.batches():
                learner.learn(batch)
