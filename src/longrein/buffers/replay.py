"""Experience replay (Lin, 1992)."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import torch

from longrein.buffers.base import Buffer
from longrein.core import tree
from longrein.core.component import Context
from longrein.core.experience import Batch
from longrein.core.ranges import Count, DatasetNames, Fraction, Natural
from longrein.core.traits import Trait

_HALF = 0.5


class Replay(Buffer):
    """Yields `updates` uniform batches per `train_every` steps, once `warmup` steps have arrived. Each
    sample is a window of `n_step` steps. A dataset is held whole, and yields one batch per call.

    `demonstrations` stay in a second buffer of the same class, which fills their share of each batch.
    """

    offers: ClassVar[tuple[Trait, ...]] = (Trait.TRANSITIONS, Trait.LASTING_STORE)
    transient: ClassVar[tuple[str, ...]] = ("_shown_rows",)

    _shown: "Replay | None" = None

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
        demonstrations: DatasetNames = (),
        demonstration_share: Fraction = _HALF,
    ) -> None:
        super().__init__(context, capacity)
        self.batch_size, self.n_step = batch_size, n_step
        self.warmup, self.train_every, self.updates = warmup, train_every, updates
        self.rounds = 0
        self._shown_rows = round(demonstration_share * batch_size) if demonstrations else 0

    @classmethod
    def option_conflicts(cls, options: Mapping[str, Any], context: Context) -> list[tuple[str, dict[str, Any]]]:
        window = options.get("n_step", 1) * context.num_envs
        if options.get("capacity", window) < window:
            return [(f"a capacity below {window} cannot hold one window of each env", {"capacity": 100_000})]
        share, size = options.get("demonstration_share", _HALF), options.get("batch_size", 256)
        if share != _HALF and not options.get("demonstrations"):
            return [("demonstration_share needs demonstrations", {"demonstrations": "PATH"})]
        if options.get("demonstrations") and share and not round(share * size):
            return [(f"a share of {share} is not one row in a batch of {size}", {"demonstration_share": _HALF})]
        return []

    @classmethod
    def option_needs(cls, options: Mapping[str, Any]) -> dict[str, Trait]:
        return {"demonstrations": Trait.RAW_OBSERVATIONS} if options.get("demonstrations") else {}

    def share_with(self, shown: "Replay") -> None:
        """`shown` holds the demonstrations."""
        if self._shown_rows:
            self._shown, shown.batch_size = shown, self._shown_rows
            self.batch_size -= self._shown_rows

    def batches(self) -> Iterator[Batch]:
        for _ in range(self._due()):
            if self._shown is None:
                yield self.sample()
            else:
                yield _joined([part.sample() for part in (self, self._shown) if part.batch_size])

    def sample(self) -> Batch:
        starts = (self.rng.random(self.batch_size) * self.storage.size).astype(int)  # quicker than `integers`
        return self.storage.batch(*self.storage.windows(starts, self.n_step))

    def _due(self) -> int:
        if self.context.dataset_steps:
            return 1
        added = self.storage.added
        before, self.rounds = self.rounds, added // self.train_every
        return (self.rounds - before) * self.updates if added >= self.warmup else 0


def _joined(batches: Sequence[Batch]) -> Batch:
    def join(*fields: Any) -> Any:
        return torch.cat(fields) if isinstance(fields[0], torch.Tensor) else fields[0]

    return Batch._make(tree.apply(join, *batches))
