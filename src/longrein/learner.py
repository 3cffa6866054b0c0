"""An agent together with the parts that decide what it learns from."""

from collections.abc import Iterable
from dataclasses import dataclass

from longrein.agents import Agent
from longrein.buffers import Buffer
from longrein.core.component import Component
from longrein.core.experience import Batch, Step, is_for_blocks, is_for_tensors
from longrein.exploration import Exploration
from longrein.reward_signals import RewardSignal, Signals


@dataclass(frozen=True)
class Learner:
    """Takes steps in with `observe`, and learns from each of the buffer's batches with `learn`.

    A loop of the user's own may do without `signals`, and its batches then stay unlabelled.
    """

    agent: Agent
    buffer: Buffer
    signals: Signals | None
    exploration: Exploration

    def __post_init__(self) -> None:
        for part in (self.agent, self.exploration, *self._each_signal()):
            self.buffer.serve(part)

    def record(self, step: Step) -> Step:
        """Return a step that has just been played, with the columns that the reward signals add to it."""
        return self.signals.record(step) if self.signals else step

    def observe(self, steps: Iterable[Step]) -> None:
        for step in steps:
            self.buffer.add(step)
            self.show(step)

    def show(self, step: Step) -> None:
        """Let the agent and the reward signals observe a step, without storing it."""
        self.agent.observe(step)
        if self.signals:
            self.signals.observe(step)

    def learn(self, batch: Batch) -> None:
        result = self.agent.update(self.label(batch))
        self.buffer.reprioritize(batch, result.td_error)
        self.follow_up(batch)

    def label(self, batch: Batch) -> Batch:
        return self.signals.label(batch) if self.signals else batch

    def follow_up(self, batch: Batch) -> None:
        """Let the reward signals and the exploration learn from a batch that the agent has just learned from."""
        if self.signals:
            self.signals.update(batch)
        self.exploration.update(self.agent.policy, batch)

    def takes_blocks(self) -> bool:
        """Whether all parts have declared that a block of steps gives them the same result as its single steps."""
        observers = [self.agent.observe, *(signal.observe for signal in self._each_signal())]
        if self.signals and self.signals.recorders:
            return False
        return all(map(is_for_blocks, [self.buffer.add, self.buffer.batches, *observers]))

    def part_that_needs_arrays(self) -> Component | None:
        """The first part that has not declared that it can do without NumPy arrays, if there is one."""
        if not (is_for_tensors(self.agent.observe) and is_for_tensors(self.agent.policy.encoder.accumulate)):
            return self.agent
        if not self.exploration.takes_tensors(self.agent.policy):
            return self.exploration
        if not self.buffer.takes_tensors():
            return self.buffer
        return next(
            (each for each in self._each_signal() if each.has_record() or not is_for_tensors(each.observe)), None
        )

    def _each_signal(self) -> list[RewardSignal]:
        return list(self.signals.by_name.values()) if self.signals else []
