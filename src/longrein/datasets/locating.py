"""From what `dataset=` names to episodes that fit the env."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium

from longrein.core import tree
from longrein.core.ranges import dataset_names
from longrein.core.spaces import Spaces, same_space
from longrein.datasets.dataset import Dataset, Episode, require_sound
from longrein.datasets.minari_reading import MinariFolder
from longrein.datasets.run_buffer import RunBuffer
from longrein.errors import ConfigError, LongreinError

log = logging.getLogger(__name__)


def require_fit(names: Sequence[str], spaces: Spaces) -> list[RunBuffer | MinariFolder]:
    """Find each dataset and compare its spaces with the env's, without reading its episodes."""
    stores = [_open(name) for name in dataset_names(names)]
    for store in stores:
        pairs = {"observations": (store.spaces.layout, spaces.layout), "actions": (store.spaces.action, spaces.action)}
        for role, (theirs, ours) in pairs.items():
            if not same_space(theirs, ours, bounds=role == "actions"):
                advice = f" It was made on {store.env_id}: choose that env." if store.env_id else ""
                raise ConfigError(
                    f"Dataset {store.name} has {role} {_brief(theirs)}, but the env has {_brief(ours)}.{advice}"
                )
    return stores


def load(names: Sequence[str], spaces: Spaces, whole_only: bool = False, env_id: str | None = None) -> Dataset:
    """The named datasets, pooled. With `whole_only`, episodes that lack their start or end are left out."""
    pooled: list[Episode] = []
    for store in require_fit(names, spaces):
        episodes = store.episodes()
        require_sound(store.name, store.spaces, episodes)
        steps = sum(len(episode.rewards) for episode in episodes)
        if isinstance(store, MinariFolder) and store.stated_steps() not in (None, steps):
            raise LongreinError(f"Dataset {store.name} is cut off: it has {steps} of {store.stated_steps()} steps.")
        if env_id and store.env_id and store.env_id.rpartition(":")[2] != env_id.rpartition(":")[2]:
            log.warning(f"Dataset {store.name} was made on {store.env_id}, but this run's env is {env_id}.")
        pooled += [episode for episode in episodes if episode.whole or not whole_only]
    if not pooled:
        raise LongreinError(f"There is no whole episode in {', '.join(names)}.")
    return Dataset.of(spaces, pooled)


def _open(name: str) -> RunBuffer | MinariFolder:
    path = Path(name)
    if (path / "run.json").is_file():
        return RunBuffer(path)
    minari_root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    for data in (path / "data", path, minari_root / name / "data"):
        if (data / "metadata.json").is_file():
            return MinariFolder(data)
    if path.exists():
        raise ConfigError(f"Dataset {name} is neither a run's directory nor a Minari dataset's.")
    advice = f" If it is a published one, run: minari download {name}" if not path.is_absolute() else ""
    raise ConfigError(f"Dataset {name} does not exist, as a directory or as a Minari id in {minari_root}.{advice}")


def _brief(spaces: Any) -> str:
    def leaf(space: Any) -> str:
        if isinstance(space, gymnasium.spaces.Box):
            return f"Box({space.low.min():g}, {space.high.max():g}, {space.shape}, {space.dtype})"
        return str(space)

    return str(tree.apply(leaf, spaces))
