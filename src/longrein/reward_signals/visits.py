"""Telling observations apart, and counting the visits to each."""

import hashlib
import math
from typing import Any

import numpy as np

from longrein.core import tree, world
from longrein.core.moments import RunningMoments
from longrein.core.spaces import Spaces
from longrein.core.state import Stateful
from longrein.core.state.strictly import require_entries
from longrein.core.tree import Tree

_ENOUGH = 10_000  # observations after which the hash no longer changes


class ObservationKeys(Stateful):
    """Gives each observation a 64-bit key, which is the same in every process.

    The floats of an observation are reduced to `bits` signs of random projections, so that similar ones share a key
    (SimHash; Tang et al., 2017). All other entries count exactly, and so do the floats if `bits` is None.

    The floats are standardised first, and pass through asinh so that no outlier decides every sign. The statistics are
    renewed whenever the number of observations has doubled, until there are 10,000. From then on, keys are fixed.
    """

    transient = ("_is_hashed",)

    def __init__(self, spaces: Spaces, bits: int | None, rng: np.random.Generator) -> None:
        leaves = tree.leaves(spaces.layout)
        self._is_hashed = [bits is not None and leaf.dtype.kind == "f" for leaf in leaves]
        size = sum(math.prod(leaf.shape) for leaf, is_hashed in zip(leaves, self._is_hashed, strict=True) if is_hashed)
        planes = bits if bits and size else 0
        self.projection, self.offset = rng.standard_normal((size, planes)), rng.standard_normal(planes)
        self.moments = RunningMoments((size,))
        self.mean, self.deviation, self.counted = np.zeros(size), np.ones(size), 0  # the statistics that are in effect

    def __call__(self, observation: Tree) -> list[int]:
        """Return the keys of a batch of observations, and count those towards the standardisation."""
        exact, floats = [], []
        for leaf, is_hashed in zip(tree.leaves(observation), self._is_hashed, strict=True):
            rows = leaf.reshape(len(leaf), -1)
            if is_hashed:
                floats.append(rows)
            else:
                exact.append(rows + 0.0 if rows.dtype.kind == "f" else rows)  # Adding 0 turns -0.0 into 0.0.
        if floats:
            exact.append(self._signs(np.concatenate(floats, 1, dtype=np.float64)))
        joined = np.concatenate([np.ascontiguousarray(part).view(np.uint8) for part in exact], 1)
        digests = (hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in joined)
        return [int.from_bytes(digest, "little", signed=True) for digest in digests]

    def _signs(self, rows: np.ndarray) -> np.ndarray:
        if self.counted < _ENOUGH:
            self.moments.add(rows)
            if self.moments.count * world.current().size >= min(2 * self.counted, _ENOUGH):
                moments = self.moments.pooled()
                deviation = np.sqrt(moments.variance)
                self.mean, self.deviation = moments.mean.copy(), np.where(deviation > 0, deviation, 1)
                self.counted = moments.count
        return np.arcsinh((rows - self.mean) / self.deviation) @ self.projection > self.offset


class Visits:
    """How often each key has been visited. It is saved as two arrays, since it may have millions of keys."""

    def __init__(self) -> None:
        self.counts: dict[int, int] = {}

    def add(self, key: int) -> int:
        """Count a visit, and return the number of visits so far."""
        self.counts[key] = count = self.counts.get(key, 0) + 1
        return count

    def state_dict(self) -> dict[str, np.ndarray]:
        return {"keys": np.fromiter(self.counts, np.int64), "counts": np.fromiter(self.counts.values(), np.int64)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        require_entries(state, ["keys", "counts"])
        self.counts = dict(zip(state["keys"].tolist(), state["counts"].tolist(), strict=True))


class EpisodeVisits(Stateful):
    """Counts each env's visits in its present episode. The episode's first observation is not counted."""

    def __init__(self, num_envs: int) -> None:
        self.of_env = [Visits() for _ in range(num_envs)]

    def add(self, keys: list[int], time: np.ndarray) -> list[int]:
        """Count a step of all envs, and return how often each env has now visited its key."""
        for env in np.flatnonzero(time == 0):
            self.of_env[env].counts.clear()
        return [visits.add(key) for visits, key in zip(self.of_env, keys, strict=True)]
