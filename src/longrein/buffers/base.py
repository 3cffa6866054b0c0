"""The interface of a buffer."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from torch import Tensor

from longrein.buffers.gaps import GappedStorage
from longrein.buffers.storage import Storage
from longrein.core.component import Component, Context
from longrein.core.experience import Batch, Step, for_blocks, for_tensors, is_for_tensors


class Buffer(Component, ABC):
    """Holds experience, and decides when the agent learns. A subclass writes `batches`.

    Images are stored once, as bytes, however they are stacked.

    Attributes:
        storage: The `Storage` that holds the steps.

    Metrics:
        size: The number of steps that are held.
        episodes: The number of episodes that end among them.
        mean_reward: Their mean reward, as the env paid it.
        mean_return: The mean return of those episodes.
    """

    group = "buffer"
    fixed_options = ("capacity", "length", "alpha", "demonstrations", "demonstration_share")
    divided_options: ClassVar[tuple[str, ...]] = ("batch_size", "capacity")
    replays: ClassVar[bool] = False  # whether its batches hold steps that an earlier policy took

    demonstration_buffer: "Buffer | None" = None  # a second buffer, which fills a share of each batch

    def __init__(self, context: Context, capacity: int) -> None:
        super().__init__(context)
        self.storage = (GappedStorage if context.team else Storage)(
            context, context.dataset_steps or capacity * context.agents
        )

    @classmethod
    def planned_capacity(cls, options: Mapping[str, Any], num_envs: int) -> tuple[str, int]:
        """Return the config key that sets the capacity, and the capacity in steps."""
        return "capacity", options.get("capacity", 0)

    def serve(self, part: Component) -> None:
        """Store the columns that a part adds to steps, and put those and the ones that it reads into each batch."""
        storage, added = self.storage, part.added_columns()
        kept = {name: column for name, column in added.items() if not (self.replays and column.goes_stale)}
        storage.declare(kept, part)
        storage.returned += [name for name in part.read_columns() if name not in storage.returned]

    @for_blocks
    @for_tensors
    def add(self, step: Step) -> None:
        self.storage.add(step)

    @abstractmethod
    def batches(self) -> Iterator[Batch]:
        """Write this to yield the batches that have come due since the last call, which are often none."""

    @for_tensors
    def reprioritize(self, batch: Batch, td_error: Tensor | None) -> None:
        """Take note of the TD errors of a batch that the agent has just learned from."""

    def takes_tensors(self) -> bool:
        """Whether its storage may keep tensors on the device in place of arrays."""
        return is_for_tensors(self.add) and is_for_tensors(self.batches)

    def steps_to_go(self) -> int:
        """Return how many environment steps may be collected for one `add` without delaying a batch."""
        return self.context.total_envs

    def describe(self) -> str | None:
        """Return a sentence on how often the agent learns, for the run to print."""
        return None

    @property
    def granularity(self) -> int:
        """A run's length is rounded up to a multiple of this many steps."""
        return self.context.total_envs

    @property
    def window(self) -> int:
        """The steps of context that a sequence policy learns with, and so must act with."""
        return 1

    def stats(self) -> dict[str, float]:
        """Return the `size`, `episodes`, `mean_reward` and `mean_return` of the stored steps, in the env's rewards.

        A mean is absent while there is nothing to average.
        """
        return self.storage.stats()

    def metrics(self) -> dict[str, float]:
        stats = self.stats()
        if self.context.world.is_connected and not self.context.dataset_steps:
            stats |= _pooled(self.context.world.gather(stats))
        return stats | super().metrics()


def _pooled(parts: list[dict[str, float]]) -> dict[str, float]:
    pooled = {}
    for count, mean in (("size", "mean_reward"), ("episodes", "mean_return")):
        pooled[count] = sum(part.get(count, 0) for part in parts)
        if pooled[count]:
            pooled[mean] = sum(part.get(mean, 0) * part.get(count, 0) for part in parts) / pooled[count]
    return pooled
