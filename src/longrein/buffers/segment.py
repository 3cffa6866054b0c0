"""Segments of episodes, for sequence models."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from longrein.buffers.replay import Replay
from longrein.buffers.storage import EpisodeIndex
from longrein.core.component import Context
from longrein.core.experience import Batch, Column, Step
from longrein.core.ranges import Count, Natural
from longrein.core.traits import Trait


class Segment(Replay):
    """Samples the steps that lead up to a random step, padded at the front, as a sequence policy sees them.

    A batch's `columns` have each step's `time`, and its `return_to_go` in the env's own rewards. Only whole episodes
    are sampled. When the buffer is full, an episode leaves as a whole.

    Args:
        length: The number of steps in a segment, which is the policy's context.
        sampling: Whether episodes are drawn in proportion to their length, or uniformly.
    """

    offers = (Trait.SEGMENTS, Trait.WHOLE_EPISODES, Trait.LASTING_STORE)
    takes_several_agents = False

    def __init__(
        self,
        context: Context,
        *,
        length: Count = 20,
        sampling: Literal["length", "uniform"] = "length",
        capacity: Count = 1_000_000,
        batch_size: Count = 64,
        warmup: Natural = 0,
    ) -> None:
        super().__init__(context, capacity=capacity, batch_size=batch_size, warmup=warmup)
        self.length, self.sampling = length, sampling
        self.index = EpisodeIndex(context.num_envs)
        self.starts, self.lengths, self.ends = (np.zeros(0, np.int64) for _ in range(3))
        self.storage.allocate({"return_to_go": Column()})
        self.storage.returned += ["time", "return_to_go"]

    @property
    def window(self) -> int:
        return self.length

    def add(self, step: Step) -> None:
        storage = self.storage
        completed = self.index.completed(step, step.env_done, storage.added)
        storage.add(step)
        if not completed and storage.oldest <= self.starts.min(initial=storage.oldest):
            return
        for start, length in completed:
            if start >= storage.oldest:
                slots = (start + np.arange(length)[::-1] * storage.stride) % storage.capacity
                storage.columns["return_to_go"][slots] = storage.columns["env_reward"][slots].cumsum()
        held = np.stack([self.starts, self.lengths], 1)
        episodes = np.concatenate([held, np.array(completed, np.int64).reshape(-1, 2)])
        self.starts, self.lengths = episodes[episodes[:, 0] >= storage.oldest].T
        self.ends = self.lengths.cumsum()

    def batches(self) -> Iterator[Batch]:
        is_empty = not len(self.starts)
        return (
            iter(())
            if (is_empty if self.context.dataset_steps else self.context.world.any(is_empty))
            else super().batches()
        )

    def sample(self) -> Batch:
        if self.sampling == "length":
            episode = self.ends.searchsorted(self.rng.integers(self.ends[-1], size=self.batch_size), "right")
        else:
            episode = self.rng.integers(len(self.starts), size=self.batch_size)
        return self.segments(episode, self.rng.integers(self.lengths[episode]))

    def segments(self, episode: np.ndarray, last: np.ndarray) -> Batch:
        """For each of the held episodes given, the segment that ends with its step number `last`."""
        time = last[:, None] + np.arange(1 - self.length, 1)
        mask, time = time >= 0, np.maximum(time, 0)
        slots = (self.starts[episode, None] + time * self.storage.stride) % self.storage.capacity
        return self.storage.batch(slots, mask)

    def stats(self) -> dict[str, float]:
        """The statistics of the whole episodes alone."""
        returns = self.storage.columns["return_to_go"][self.starts % self.storage.capacity]
        size, total = int(self.lengths.sum()), returns.sum(dtype=float)
        means = {"mean_reward": float(total / size), "mean_return": float(total / len(self.starts))} if size else {}
        return {"size": size, "episodes": len(self.starts), **means}
