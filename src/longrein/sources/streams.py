"""Experience as plain iterators, for a training loop of your own."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace

from torch.utils.data import IterableDataset, get_worker_info

from longrein.buffers import Buffer
from longrein.core.experience import Batch, Step
from longrein.errors import LongreinError
from longrein.reward_signals import Signals
from longrein.sources.base import Source
from longrein.sources.env_source import EnvSource


def steps(source: EnvSource, deterministic: bool = False) -> Iterator[Step]:
    """Yield one step of all envs after another, without end."""
    while True:
        yield source.step(deterministic)


def windows(source: EnvSource, n: int) -> Iterator[Step]:
    """Yield, for every step, the `n` steps of its env that begin with it, as rows in time order.

    Windows never cross into another episode, so an episode's last ones are shorter.
    """
    recent: list[deque[Step]] = [deque() for _ in range(source.context.num_envs)]
    for step in steps(source):
        for env, (rows, done) in enumerate(zip(recent, step.done, strict=True)):
            rows.append(step.rows(slice(env, env + 1)))
            while len(rows) == n or (done and rows):
                yield Step.join(rows)
                rows.popleft()


def episodes(source: EnvSource, deterministic: bool = False) -> Iterator[Step]:
    """Yield whole episodes as they end, as rows in time order. Those already under way are skipped."""
    running: list[list[Step]] = [[] for _ in range(source.context.num_envs)]
    for step in steps(source, deterministic):
        for env, (rows, done) in enumerate(zip(running, step.env_done, strict=True)):
            rows.append(step.rows(slice(env, env + 1)))
            if done:
                running[env] = []
                if rows[0].time[0] == 0:
                    yield Step.join(rows)


def run_episode(source: EnvSource, deterministic: bool = False) -> Step:
    """Play the source's one env through a whole episode. Its return is `.env_return[-1]`."""
    if source.context.num_envs != 1:  # The first of several to end would tend to be a short one.
        raise LongreinError("run_episode needs a source of one env. For several, iterate over episodes().")
    return next(episodes(source, deterministic))


class ExperienceDataset(IterableDataset):
    """The buffer's batches, with the source stepped in between, until the clock runs out.

    Items are whole batches: use `DataLoader(dataset, batch_size=None)`. With `signals` they are labelled. Everything
    but the agent's update happens as in `longrein train`: signals and exploration learn from each batch, and the TD
    errors of `agent.update` become its priorities.
    """

    def __init__(self, source: Source, buffer: Buffer, signals: Signals | None = None) -> None:
        self._source, self._learner = source, replace(source.learner, buffer=buffer, signals=signals)

    def __iter__(self) -> Iterator[Batch]:
        if get_worker_info() is not None:
            raise LongreinError("Use num_workers=0: a loader's worker would act with a stale copy of the policy.")
        source, learner, clock = self._source, self._learner, self._source.context.clock
        learner.agent.on_update = learner.buffer.reprioritize
        while clock.step < clock.total:
            learner.observe(source.collect())
            for batch in learner.buffer.batches():
                yield learner.label(batch)
                learner.follow_up(batch)
