"""Random streams by name, and the process-wide generators that envs and dropout may draw from."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from longrein.core.state.strictly import entry, require_entries


def stream(seed: int, name: str) -> np.random.Generator:
    """A generator that is independent of those of every other seed and name."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=tuple(name.encode())))


def seeds(seed: int, name: str, count: int) -> list[int]:
    """Derive `count` seeds from a seed and a name. A larger `count` gives the same ones first."""
    return [int(value * 2**32) for value in stream(seed, name).random(count)]


class GlobalGenerators:
    """The generators of `random`, `numpy.random` and PyTorch."""

    def seed(self, seed: int, name: str) -> None:
        (value,) = seeds(seed, name, 1)
        random.seed(value)
        np.random.seed(value)
        torch.default_generator.manual_seed(value)  # `torch.manual_seed` is slow, as it seeds every kind of device.
        if torch.backends.cuda.is_built():
            torch.cuda.manual_seed_all(value)

    def state_dict(self) -> dict[str, Any]:
        return {
            "python": random.getstate(),
            "numpy": np.random.get_state(),
            "torch": torch.get_rng_state(),
            "cuda": torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        setters: dict[str, Any] = {
            "python": random.setstate,
            "numpy": np.random.set_state,
            "torch": torch.set_rng_state,
        }
        require_entries(state, [*setters, "cuda"])
        if state["cuda"] is not None and torch.cuda.is_initialized():
            setters["cuda"] = torch.cuda.set_rng_state
        for name, set_state in setters.items():
            with entry(name):
                set_state(state[name])


@contextmanager
def isolated(seed: int, name: str) -> Iterator[None]:
    """Seed the global generators for a block, and leave them as they were before it."""
    generators = GlobalGenerators()
    before = generators.state_dict()
    generators.seed(seed, name)
    try:
        yield
    finally:
        generators.load_state_dict(before)


def were_drawn_from(python: Any, numpy: Any, seed: int) -> bool:
    """Whether these states of `random` and `numpy.random` have moved since both were seeded with `seed`."""
    _, key, position, *_ = np.random.RandomState(seed).get_state()
    return python != random.Random(seed).getstate() or not np.array_equal(numpy[1], key) or numpy[2] != position
