"""Experience from a dataset."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from longrein.core.component import Context
from longrein.core.experience import Step
from longrein.datasets import Dataset
from longrein.hooks import Hooks
from longrein.learner import Learner
from longrein.sources.base import Source


class DatasetSource(Source):
    """Yields the whole dataset in the loop's first turn. Each turn is one step of the clock.

    Hooks see it a step at a time, as if one env were playing it back.
    """

    transient = ("_dataset",)

    def __init__(self, context: Context, dataset: Dataset, learner: Learner, hooks: Hooks) -> None:
        super().__init__(context, learner, hooks)
        self._dataset: Dataset | None = dataset
        self.fed = False

    def collect(self) -> Iterator[Step]:
        self.context.clock.advance(1)
        dataset, self._dataset, self.fed = self._dataset, None, True
        if dataset:
            for chunk in dataset.chunks():
                if self.hooks.take_part_in_steps:
                    yield from self._hooked(chunk)
                else:
                    yield chunk

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if self.fed:
            self._dataset = None

    def _hooked(self, chunk: Step) -> Iterator[Step]:
        """Pass steps through the hooks, and yield an episode at a time so that the buffer's statistics keep up."""
        ends = [*(np.flatnonzero(chunk.done[:-1]) + 1).tolist(), len(chunk.reward)]
        for start, end in zip([0, *ends], ends, strict=False):
            part = chunk.rows(slice(start, end))
            after = self.hooks.observation(part.next_observation)
            before = self.hooks.observation(part.observation)
            part = part._replace(observation=before, next_observation=after, upcoming=after)
            steps = [part.rows(slice(row, row + 1)) for row in range(end - start)]
            yield Step.join([self.hooks.apply(step, self.buffer) for step in steps])
