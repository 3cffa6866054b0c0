"""Experience replay (Lin, 1992)."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from longrein.buffers.base import Buffer
from longrein.core.component import Context
from longrein.core.experience import Batch
from longrein.core.ranges import Count, Natural
from longrein.core.traits import Trait


class Replay(Buffer):
    """Yields `updates` uniform batches per `train_every` steps, once `warmup` steps have arrived. Each
    sample is a window of `n_step` steps. A dataset is held whole, and yields one batch per call."""

    offers: ClassVar[tuple[Trait, ...]] = (Trait.TRANSITIONS, Trait.LASTING_STORE)

    def __init__(
        self,
        context: Context,
        *,
        capacity: Count = 1_000_000,
        batch_size: Count = 256,
        warmup: Natural = 1000,
        train_every: Count = 1,
        updates: Count = 1,
        n_step: Count = 1,
    ) -> None:
        super().__init__(context, capacity)
        self.batch_size, self.n_step = batch_size, n_step
        self.warmup, self.train_every, self.updates = warmup, train_every, updates
        self.rounds = 0

    @classmethod
    def option_conflicts(cls, options: Mapping[str, Any], context: Context) -> list[tuple[str, dict[str, Any]]]:
        window = options.get("n_step", 1) * context.num_envs
        if options.get("capacity", window) < window:
            return [(f"a capacity below {window} cannot hold one window of each env", {"capacity": 100_000})]
        return []

    def batches(self) -> Iterator[Batch]:
        for _ in range(self._due()):
            yield self.sample()

    def sample(self) -> Batch:
        starts = (self.rng.random(self.batch_size) * self.storage.size).astype(int)  # quicker than `integers`
        return self.storage.batch(*self.storage.windows(starts, self.n_step))

    def _due(self) -> int:
        if self.context.dataset_steps:
            return 1
        added = self.storage.added
        before, self.rounds = self.rounds, added // self.train_every
        return (self.rounds - before) * self.updates if added >= self.warmup else 0
