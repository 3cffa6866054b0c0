"""Making few instances of a simulator, since one may take minutes to start, and a process may allow only one."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from longrein.core import randomness
from longrein.core.spaces import Spaces
from longrein.envs.vector import VectorEnv
from longrein.errors import LongreinError

log = logging.getLogger(__name__)

_made_here: set[str] = set()  # the simulators of which this process has ever made an instance


class _Waiting(NamedTuple):
    recipe: str
    seeds: list[int]
    envs: VectorEnv
    generators: dict[str, Any]  # the global ones, as making the instance left them


@dataclass
class _Run:
    spaces: dict[str, Spaces] = field(default_factory=dict)
    waiting: _Waiting | None = None

    def drop_what_waits(self) -> None:
        waiting, self.waiting = self.waiting, None
        if waiting:
            waiting.envs.close()


_RUN: ContextVar[_Run | None] = ContextVar("run", default=None)


@contextmanager
def for_one_run() -> Iterator[None]:
    """Keep the instance that the check makes to find the spaces open within the block, for training to reuse."""
    if _RUN.get():
        yield
        return
    token = _RUN.set(run := _Run())
    try:
        yield
    finally:
        _RUN.reset(token)
        run.drop_what_waits()


def spaces(recipe: str, count: int, seed: int | None, make: Callable[[Sequence[int]], VectorEnv]) -> Spaces:
    """Return a simulator's spaces. With the run's `seed`, its instance is made just as training would make it."""
    run = _RUN.get() or _Run()
    if recipe not in run.spaces:
        is_for_training = seed is not None and _RUN.get() is not None
        # Use two envs if possible. With one, some simulators choose another back end, and the process must keep it.
        seeds = randomness.seeds(seed or 0, "envs", count if is_for_training else min(count, 2))
        with randomness.isolated(seed or 0, "globals"):
            envs, generators = make(seeds), randomness.GlobalGenerators().state_dict()
        try:
            run.spaces[recipe] = envs.spaces()
        finally:
            if recipe in run.spaces and is_for_training:
                run.drop_what_waits()
                run.waiting = _Waiting(recipe, seeds, envs, generators)
            else:
                envs.close()
    return run.spaces[recipe]


def take_over(recipe: str, seeds: Sequence[int]) -> VectorEnv | None:
    """Return the instance that waits for training, if it was made from this recipe and these seeds."""
    if (run := _RUN.get()) is None or (waiting := run.waiting) is None:
        return None
    if (waiting.recipe, waiting.seeds) != (recipe, list(seeds)):
        run.drop_what_waits()
        return None
    run.waiting = None
    randomness.GlobalGenerators().load_state_dict(waiting.generators)
    return waiting.envs


def here_or_apart(
    simulator: str, allows_several: bool, here: Callable[[], VectorEnv], apart: Callable[[], VectorEnv]
) -> VectorEnv:
    """Make an instance in this process, or in a subprocess if an earlier instance prevents that."""
    if simulator not in _made_here:
        envs = here()
        _made_here.add(simulator)
        return envs
    if allows_several:
        try:
            return here()
        except LongreinError:
            raise
        except Exception as error:
            log.debug(f"A further instance of {simulator} failed in this process.", exc_info=error)
    envs = apart()
    log.info(f"This process cannot have another instance of {simulator}, so that one runs in a process of its own.")
    return envs
