"""Experience replay (Lin, 1992)."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch

from longrein.buffers.base import Buffer
from longrein.core import tree
from longrein.core.component import Component, Context
from longrein.core.experience import Batch, for_blocks, for_tensors, is_for_tensors
from longrein.core.minibatches import batch_size_conflicts
from longrein.core.ranges import Count, DatasetNames, Fraction, Natural
from longrein.core.traits import Trait

_HALF = 0.5


class Replay(Buffer):
    """Samples past steps uniformly. To sample in another way, a subclass writes `sample`.

    Args:
        capacity: The number of steps that are kept. A dataset is held whole.
        batch_size: The number of samples in a batch.
        warmup: The number of steps before the first update.
        train_every: The number of environment steps, over all envs, between rounds of updates.
        updates: The number of gradient steps in each round.
        n_step: The number of steps whose rewards a target sums before it bootstraps. A sample ends early with its
            episode.
        demonstrations: Stored experience that fills a share of each batch, in any form that `dataset` takes.
        demonstration_share: The share of each batch that comes from the demonstrations.
    """

    offers: ClassVar[tuple[Trait, ...]] = (Trait.TRANSITIONS, Trait.LASTING_STORE, Trait.HISTORIES, Trait.TEAMS)
    replays = takes_several_agents = True
    transient: ClassVar[tuple[str, ...]] = ("_demonstration_rows", "_span", "_team")

    demonstration_buffer: "Replay | None" = None
    _team = 1  # the agents whose steps are sampled together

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
        self._span = context.sequences.span if context.sequences else 1
        sequences = round(demonstration_share * batch_size / self._span) if demonstrations else 0
        self._demonstration_rows = sequences * self._span

    @classmethod
    def option_conflicts(cls, options: Mapping[str, Any], context: Context) -> list[tuple[str, dict[str, Any]]]:
        window = options["n_step"] * context.num_envs // context.agents
        if options["capacity"] < window:
            cause = f"a capacity below {window} cannot hold one window of each env"
            return [(cause, {"capacity": max(100_000, 10 * window)})]
        share, size = options["demonstration_share"], options["batch_size"]
        if share != _HALF and not options["demonstrations"]:
            return [("demonstration_share needs demonstrations", {"demonstrations": "PATH"})]
        span, unit = (context.sequences.span, "sequence") if context.sequences else (1, "sample")
        if options["demonstrations"] and share and not round(share * size / span):
            fix = {"batch_size": 4 * span} if share == _HALF else {"demonstration_share": _HALF}
            return [(f"a share of {share} is not one {unit} in a batch of {size}", fix)]
        return batch_size_conflicts(options, context)

    @classmethod
    def option_needs(cls, options: Mapping[str, Any]) -> dict[str, Trait]:
        return {"demonstrations": Trait.RAW_OBSERVATIONS} if options["demonstrations"] else {}

    def serve(self, part: Component) -> None:
        super().serve(part)
        if part.reads_teams and self.context.team:
            self._team = self.context.team.size

    def share_with(self, demonstrations: "Replay") -> None:
        """Take a share of each batch from a buffer that holds demonstrations."""
        if self._demonstration_rows:
            self.demonstration_buffer, demonstrations.batch_size = demonstrations, self._demonstration_rows
            self.batch_size -= self._demonstration_rows

    @for_blocks
    @for_tensors
    def batches(self) -> Iterator[Batch]:
        for _ in range(self._due()):
            if self.demonstration_buffer is None:
                yield self.sample()
            else:
                yield _joined([part.sample() for part in (self, self.demonstration_buffer) if part.batch_size])

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if not self.context.dataset_steps:  # A fork may have another `train_every`.
            self.rounds = self._steps() // self.train_every

    def describe(self) -> str | None:
        if self.context.dataset_steps:
            return None
        envs = self.granularity
        step = f"step of all {envs:,} envs" if envs > 1 else "step"
        settings = f"buffer.updates={self.updates}, buffer.train_every={self.train_every}"
        return f"Updates for each {step}: {envs * self.updates / self.train_every:g} ({settings})."

    def steps_to_go(self) -> int:
        return self.train_every - self._steps() % self.train_every

    def takes_tensors(self) -> bool:
        return super().takes_tensors() and is_for_tensors(self.sample) and is_for_tensors(self.reprioritize)

    @for_tensors
    def sample(self) -> Batch:
        """Return one batch of `self.batch_size` windows, of `self.n_step` steps each."""
        return self._batch_from(self._uniform_slots())

    def _uniform_slots(self) -> np.ndarray:
        return self.storage.draw(self.rng, self.batch_size // self._span, self._team)

    def _batch_from(self, starts: np.ndarray, **extras: Any) -> Batch:
        """Return the batch of windows that begin at these slots.

        With memory, each slot begins a sequence. It runs on across episodes, so that no sample is padding.
        """
        storage = self.storage
        if self.context.sequences is None:
            return storage.batch(*storage.windows(starts, self.n_step), **extras)
        span, burn_in = self.context.sequences
        along = storage.along if self._team == 1 else storage.in_time  # A team's agents must stay in step.
        slots = along(starts[:, None], np.arange(-burn_in, span + self.n_step - 1))
        rows = slots[:, burn_in : burn_in + span].ravel()
        sequences = {name: storage.read(name, slots) for name in ("observation", *storage.returned)}
        return storage.batch(*storage.windows(rows, self.n_step), **extras)._replace(sequences=sequences)

    def _steps(self) -> int:
        """The environment steps that have been stored, by all processes."""
        return self.storage.added // self.context.agents * self.context.world.size

    def _due(self) -> int:
        if self.context.dataset_steps:
            return 1
        added = self._steps()
        before, self.rounds = self.rounds, added // self.train_every
        is_due = self.rounds > before and added >= self.warmup and self.storage.has_steps()
        return (self.rounds - before) * self.updates if is_due else 0


def _joined(batches: Sequence[Batch]) -> Batch:
    def join(*fields: Any) -> Any:
        return torch.cat(fields) if isinstance(fields[0], torch.Tensor) else fields[0]

    return Batch._make(tree.apply(join, *batches))
