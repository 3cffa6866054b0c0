"""The one training loop."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from longrein.agents import Agent
from longrein.buffers import Buffer
from longrein.core.clock import Clock
from longrein.core.component import Component
from longrein.core.randomness import GlobalGenerators
from longrein.core.spaces import Spaces
from longrein.core.state import Stateful
from longrein.exploration import Exploration
from longrein.hooks import Hooks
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

    def components(self) -> dict[str, Component]:
        """The parts that log, by the prefix of their metrics."""
        return {
            "episode": self.source,
            "agent": self.agent,
            "exploration": self.exploration,
            "buffer": self.buffer,
            **{f"reward_signal/{name}": signal for name, signal in self.signals.by_name.items()},
            **{f"hook/{name}": hook for name, hook in self.hooks.by_name.items()},
        }


def train(experiment: Experiment, running: Callable[[], bool]) -> None:
    """Collect and learn while `running`. It is asked between turns, when no part is in mid-work, so that
    is where a run evaluates, logs and checkpoints."""
    source, learner = experiment.source, experiment.source.learner
    while running():
        learner.observe(source.collect())
        for batch in learner.buffer.batches():
            learner.learn(batch)
