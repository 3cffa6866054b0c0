"""Buffers that hand each step to the agent once, while it is fresh."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from longrein.buffers.base import Buffer
from longrein.buffers.storage import EpisodeIndex
from longrein.core import tree
from longrein.core.component import Context
from longrein.core.experience import Batch, Step, for_blocks, for_tensors
from longrein.core.ranges import Count
from longrein.core.traits import Trait
from longrein.core.tree import Tree
from longrein.errors import LongreinError


class Rollout(Buffer):
    """Yields the newest steps of all envs once, whenever there are enough of them.

    Args:
        length: The number of steps of each env in a rollout.
    """

    offers = (Trait.FRESH_TRAJECTORIES, Trait.UNBROKEN_STREAM, Trait.ONE_POLICY, Trait.HISTORIES)
    takes_several_agents = True

    def __init__(self, context: Context, *, length: Count = 128) -> None:
        super().__init__(context, length * context.num_envs // context.agents)
        self.upcoming: Tree = None  # set while a full rollout waits

    @classmethod
    def planned_capacity(cls, options: Mapping[str, Any], num_envs: int) -> tuple[str, int]:
        return "length", options["length"] * num_envs

    @property
    def granularity(self) -> int:
        return self.storage.capacity // self.storage.stride * self.context.total_envs

    def describe(self) -> str:
        envs = self.context.total_envs
        whose = f"each of {envs:,} envs" if envs > 1 else "one env"
        return f"A rollout has {self.granularity // envs:,} steps of {whose}."

    @for_blocks
    @for_tensors
    def add(self, step: Step) -> None:
        super().add(step)
        is_full = not self.storage.added % self.storage.capacity
        self.upcoming = tree.take(step.upcoming, slice(-self.storage.stride, None)) if is_full else None

    def steps_to_go(self) -> int:
        return (self.storage.capacity - self.storage.added % self.storage.capacity) * self.context.world.size

    @for_blocks
    @for_tensors
    def batches(self) -> Iterator[Batch]:
        if self.upcoming is not None:
            upcoming, self.upcoming = self.upcoming, None
            slots = np.arange(self.storage.capacity).reshape(-1, self.storage.stride).T
            if self.storage.has_steps():
                windows = self.storage.without_gaps(slots, np.ones(slots.shape, bool))
                yield self.storage.batch(*windows, upcoming=upcoming)._replace(fresh=True)


class Episodes(Buffer):
    """Yields whole, fresh episodes once. Each episode is one window of the batch, padded at the end.

    With several envs, an episode that is under way during an update began under the policy before it. PPO's ratio would
    be wrong there, so PPO refuses this buffer.

    Args:
        episodes: The number of episodes in a batch. If more end at once, a batch has a multiple of this.
        capacity: The number of steps that can be held, which must suffice for those episodes.
    """

    offers = (Trait.FRESH_TRAJECTORIES, Trait.WHOLE_EPISODES, Trait.HISTORIES)
    takes_several_agents = True

    def __init__(self, context: Context, *, episodes: Count = 4, capacity: Count = 100_000) -> None:
        super().__init__(context, capacity)
        self.episodes = episodes
        self.index = EpisodeIndex(context.num_envs)
        self.waiting: list[tuple[int, int]] = []

    def add(self, step: Step) -> None:
        self.waiting += self.index.completed(step, step.done, self.storage.added)
        super().add(step)
        if min(self.index.starts + [start for start, _ in self.waiting]) < self.storage.oldest:
            raise LongreinError(
                f"{self.episodes} whole episodes do not fit in buffer.capacity={self.storage.capacity} steps. "
                "Raise it, or set env.max_episode_steps."
            )

    def batches(self) -> Iterator[Batch]:
        counts, longest = zip(*self.context.world.gather(self._waiting()), strict=True)
        if sum(counts) < self.episodes or not min(counts):
            return
        # A second batch would be stale. Several processes each take all that wait, padded to one shape.
        count = counts[0] // self.episodes * self.episodes if len(counts) == 1 else 1 << (max(counts) - 1).bit_length()
        taken, self.waiting = self.waiting[:count], self.waiting[count:]
        starts, lengths = np.array(taken + taken[:1] * (count - len(taken))).T[:, :, None]
        most = lengths.max() if len(counts) == 1 else max(longest)
        time = np.arange(1 << int(most - 1).bit_length())  # a power of two: few distinct shapes
        positions = starts + np.minimum(time, lengths - 1) * self.storage.stride
        mask = (time < lengths) & (np.arange(count) < len(taken))[:, None]
        yield self.storage.batch(*self.storage.without_gaps(positions % self.storage.capacity, mask))._replace(
            fresh=True
        )

    def _waiting(self) -> tuple[int, int]:
        """The number of episodes that wait, and the length of the longest."""
        return len(self.waiting), max((length for _, length in self.waiting), default=0)
