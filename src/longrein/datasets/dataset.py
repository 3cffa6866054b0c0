"""A dataset's episodes in memory, and the checks that they are valid."""

import logging
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from longrein.core import tree
from longrein.core.actions import choices
from longrein.core.experience import Step
from longrein.core.spaces import Spaces
from longrein.core.tree import Tree
from longrein.errors import LongreinError

log = logging.getLogger(__name__)


class Episode(NamedTuple):
    """An episode of T steps and T + 1 observations, in the env's units."""

    observations: Tree
    actions: np.ndarray
    rewards: np.ndarray
    terminations: np.ndarray
    truncations: np.ndarray
    whole: bool = True  # false if its start or its end was not recorded


@dataclass(frozen=True)
class Dataset:
    """Episodes concatenated into flat arrays."""

    spaces: Spaces
    flat: Episode  # all the episodes' arrays, concatenated
    episode: np.ndarray  # for each step, its episode's number
    time: np.ndarray  # for each step, its index in its episode
    returns: np.ndarray  # for each step, its episode's return so far

    @classmethod
    def of(cls, spaces: Spaces, episodes: Sequence[Episode]) -> "Dataset":
        lengths = np.array([len(episode.rewards) for episode in episodes])
        layout = (spaces.layout, None, None, None, None)
        arrays = tree.apply(lambda _, *parts: np.concatenate(parts), layout, *(episode[:5] for episode in episodes))
        observations, actions, rewards, terminations, truncations = arrays
        flags = terminations.astype(bool), truncations.astype(bool)
        flat = Episode(observations, actions, rewards.astype(float), *flags)
        ends = lengths.cumsum()
        flat.truncations[ends - 1] |= ~flat.terminations[ends - 1]
        time = np.arange(ends[-1], dtype=np.int32) - np.repeat(ends - lengths, lengths).astype(np.int32)
        returns = np.concatenate([episode.rewards.cumsum(dtype=np.float64) for episode in episodes])
        return cls(spaces, flat, np.repeat(np.arange(len(lengths)), lengths), time, returns)

    def __len__(self) -> int:
        return len(self.time)

    def steps(self, rows: np.ndarray) -> Step:
        flat, actions = self.flat, self.spaces.actions
        first = rows + self.episode[rows]  # Each earlier episode has one observation more than steps.
        now, after = self._observations(first), self._observations(first + 1)
        action, reward = flat.actions[rows], flat.rewards[rows]
        return Step(
            observation=now,
            action=actions.to_env(action).astype(actions.dtype),
            reward=reward,
            next_observation=after,
            terminated=flat.terminations[rows],
            truncated=flat.truncations[rows],
            time=self.time[rows],
            env_action=action,
            env_reward=reward,
            env_return=self.returns[rows],
            env_terminated=flat.terminations[rows],
            env_truncated=flat.truncations[rows],
            upcoming=after,
            columns={},
            info=[{}] * len(rows),
        )

    def chunks(self, size: int = 4096) -> Iterator[Step]:
        for start in range(0, len(self), size):
            yield self.steps(np.arange(start, min(start + size, len(self))))

    def checksum(self) -> int:
        value = 0
        for leaf in tree.leaves(self.flat[:5]):
            value = zlib.crc32(np.ascontiguousarray(leaf).data, value)
        return value

    def _observations(self, rows: np.ndarray) -> Tree:
        return tree.apply(lambda leaf, like: leaf[rows].astype(like.dtype), self.flat.observations, self.spaces.layout)


def require_sound(name: str, spaces: Spaces, episodes: Sequence[Episode]) -> None:
    """Raise an error that names the first faulty episode."""
    if not episodes:
        raise LongreinError(f"Dataset {name} is empty.")
    leaf_spaces = tree.leaves(spaces.layout)
    roles: list[tuple[str, Any]] = [*(("observations", space) for space in leaf_spaces), ("actions", spaces.action)]
    roles += [("rewards", None), ("terminations", None), ("truncations", None)]
    shapes = [(role == "observations", tuple(space.shape) if space is not None else ()) for role, space in roles]
    table = [tree.leaves(episode[:5]) for episode in episodes]

    def fail(number: int, cause: str) -> LongreinError:
        return LongreinError(f"Dataset {name}, episode {number}: {cause}.")

    for number, (episode, arrays) in enumerate(zip(episodes, table, strict=True)):
        steps = episode.rewards.size
        if not steps:
            raise fail(number, "it has no steps")
        for array, (extra, shape), (role, _) in zip(arrays, shapes, roles, strict=True):
            if array.shape != (needed := (steps + extra, *shape)):
                raise fail(number, f"its {steps} steps need {role} of shape {needed}, not {array.shape}")

    for column, (role, space) in zip(zip(*table, strict=True), roles, strict=True):
        if role == "observations" and isinstance(space, gymnasium.spaces.Box) and column[0].dtype.kind in "uib":
            continue  # Nothing to check, and images are large.
        values, ends = np.concatenate(column), np.cumsum([len(array) for array in column])
        for bad, cause in _faults(values, role, space, ends):
            if bad.any():
                raise fail(int(np.searchsorted(ends, np.argwhere(bad)[0, 0], "right")), cause)
        if role == "actions" and not np.allclose(spaces.actions.to_env(values), values, atol=1e-5):
            log.warning(f"Dataset {name} has actions outside the env's bounds. They are clipped for learning.")


def _faults(values: np.ndarray, role: str, space: Any, ends: np.ndarray) -> Iterator[tuple[np.ndarray, str]]:
    yield ~np.isfinite(values), f"its {role} hold a NaN or an infinity"
    if role in ("terminations", "truncations"):
        early = values.astype(bool)
        early[ends - 1] = False
        yield early, f"its {role} mark its end before its last step"
    elif space is not None and not isinstance(space, gymnasium.spaces.Box):
        counts, start = choices(space)
        yield (values < start) | (values >= start + counts) | (values % 1 != 0), f"its {role} lie outside {space}"
