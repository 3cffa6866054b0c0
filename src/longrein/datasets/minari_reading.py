"""Reading Minari datasets.

Minari's own reader takes a millisecond or more for each episode, which is minutes for a million steps of
short ones. So only the metadata and JPEG images go through it, and plain arrays are read directly.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Tuple

from longrein.core import tree
from longrein.core.spaces import LEAVES, MASK, Spaces
from longrein.core.tree import Tree
from longrein.datasets.dataset import Episode
from longrein.envs import specs
from longrein.errors import ConfigError, LongreinError, missing_extra
from longrein.store import files

_FIELDS = Episode._fields[:5]


class MinariFolder:
    """A Minari dataset on disk. `data` is the folder that holds `metadata.json`."""

    def __init__(self, data: Path) -> None:
        self.name, self._data = str(data.parent if data.name == "data" else data), data
        with self._reading():
            from minari.dataset.minari_storage import MinariStorage

            self._metadata = MinariStorage.read_raw_metadata(data)
            if not {"observation_space", "action_space"} <= set(self._metadata):
                # Minari would run the env's entry point, named by the file, to find them.
                raise ConfigError(f"Dataset {self.name} does not state its spaces in metadata.json.")
            self._storage = MinariStorage.read(data)
            observation, self.kept_parts = _supported(self._storage.observation_space)
            self.spaces = Spaces(observation, self._storage.action_space)
            self.env, self.eval_env = (
                specs.settings_of(spec) if (spec := self._metadata.get(key)) else None
                for key in ("env_spec", "eval_env_spec")
            )
        self.stated_steps: int | None = self._metadata.get("total_steps")
        ours = self._metadata.get("longrein", {"format_version": files.FORMAT_VERSION})
        self._partial = set(files.known_version(ours, data / "metadata.json").get("partial_episodes", ()))

    def episodes(self) -> list[Episode]:
        from minari.dataset.minari_storage import is_image_space

        episodes: list[Episode] = []
        found: Iterator[Tree]
        layout = (self.spaces.layout, self.spaces.action_layout, None, None, None)
        with self._reading(lambda: f" at episode {len(episodes)}"):
            count, kind = self._metadata["total_episodes"], self._metadata["data_format"]
            if self._storage.jpeg_encoding and any(map(is_image_space, tree.leaves(layout))):
                found = (tuple(item[name] for name in _FIELDS) for item in self._storage.get_episodes(range(count)))
            else:
                found = _hdf5(self._data, layout, count) if kind == "hdf5" else _arrow(self._data, layout, count, kind)
            if not count:
                return episodes
            for number, arrays in enumerate(found):
                ordered = tree.apply(lambda _, array: np.asarray(array), layout, arrays)
                episode, nested = Episode._make([*ordered, number not in self._partial]), self.spaces.nested
                episodes.append(episode._replace(actions=nested.flatten(episode.actions)) if nested else episode)
        return episodes

    def masks(self) -> list[Any]:
        """Return the action masks in each episode's infos, or None for an episode that has none."""
        with self._reading():
            count = self._metadata["total_episodes"]
            return [(item.get("infos") or {}).get(MASK) for item in self._storage.get_episodes(range(count))]

    @contextmanager
    def _reading(self, where: Callable[[], str] = lambda: "") -> Iterator[None]:
        try:
            yield
        except ImportError as error:
            raise ConfigError(missing_extra("A Minari dataset", "offline")) from error
        except (OSError, ValueError, LookupError, TypeError, RuntimeError, AssertionError) as error:
            cause = f"{type(error).__name__}: {error}"
            raise LongreinError(f"Dataset {self.name} is empty, cut off or corrupt{where()} ({cause}).") from error


def _supported(space: Any) -> tuple[Any, list[str] | None]:
    """Drop the unsupported parts of a Dict space, such as MiniGrid's text.

    Returns the space and the keys that are left, or None for the keys if nothing was dropped.
    """
    if not isinstance(space, Dict):
        return space, None
    kept = [key for key, part in space.items() if isinstance(part, (Dict, Tuple, *LEAVES))]
    return (Dict([(key, space[key]) for key in kept]), kept) if 0 < len(kept) < len(space) else (space, None)


def _hdf5(data: Path, layout: Tree, count: int) -> Iterator[Tree]:
    import h5py

    def read(group: Any, name: bytes, part: Tree) -> Tree:
        if isinstance(part, dict):
            return {key: read(group, name + b"/" + key.encode(), item) for key, item in part.items()}
        if isinstance(part, tuple):
            return tuple(read(group, name + b"/_index_%d" % index, item) for index, item in enumerate(part))
        stored = h5py.h5d.open(group, name)
        array = np.empty(stored.shape, stored.dtype)
        stored.read(h5py.h5s.ALL, h5py.h5s.ALL, array)
        return array

    with h5py.File(data / "main_data.hdf5", "r") as file:
        for number in range(count):
            group = h5py.h5g.open(file.id, b"episode_%d" % number)
            yield tuple(read(group, name.encode(), part) for name, part in zip(_FIELDS, layout, strict=True))


def _arrow(data: Path, layout: Tree, count: int, kind: str) -> Iterator[Tree]:
    import pyarrow.ipc
    import pyarrow.parquet

    def decode(column: Any, part: Tree) -> Tree:
        if isinstance(part, dict):
            return {key: decode(column.field(key), item) for key, item in part.items()}
        if isinstance(part, tuple):
            return tuple(decode(column.field(str(index)), item) for index, item in enumerate(part))
        if hasattr(column, "values"):
            return column.flatten().to_numpy(zero_copy_only=False).reshape(len(column), *part.shape)
        return column.to_numpy(zero_copy_only=False)

    for number in range(count):
        path = f"{data}/{number}/part-0.{kind}"
        with pyarrow.OSFile(path) as file:
            if kind == "parquet":
                table = pyarrow.parquet.ParquetFile(file).read(_FIELDS, use_threads=False)
            else:
                table = pyarrow.ipc.open_file(file).read_all()
        columns = (table[name].combine_chunks() for name in _FIELDS)
        observations, *padded = map(decode, columns, layout)
        yield observations, *tree.take(tuple(padded), slice(-1))  # The last row only holds the last observation.
