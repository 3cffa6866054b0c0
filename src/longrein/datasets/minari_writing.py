"""Writing Minari datasets, without loss.

Minari writes the metadata. The episodes are written here, in its layout, because its writer opens the HDF5 file by
name, and the HDF5 library crashes the process once a write to its file has failed.
"""

import io
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from gymnasium.envs.registration import EnvSpec

from longrein.core.spaces import MASK, OWN, Spaces
from longrein.core.tree import Tree
from longrein.datasets.dataset import Episode
from longrein.datasets.staging import staged
from longrein.errors import ConfigError, missing_extra
from longrein.store import files


def write(
    path: Path, spaces: Spaces, spec: EnvSpec | None, episodes: Iterable[Episode], origin: str, overwrite: bool = False
) -> str:
    """Write a dataset, which appears at `path` complete or not at all, and return a description of it for the user.
    `episodes` is not read if `path` is taken."""
    try:
        import h5py
        import minari
        from minari.dataset.minari_storage import MinariStorage
    except ImportError as error:
        raise ConfigError(missing_extra("Writing a dataset", "offline")) from error

    path = path.expanduser().resolve()
    steps = 0
    returns: list[float] = []  # of the whole episodes
    partial: list[int] = []
    with staged(path, overwrite) as data:
        storage = MinariStorage.new(
            data, spaces.plain.observation, spaces.own_action, spec, "hdf5", jpeg_encoding=False
        )
        with _LateFailingFile(data / "main_data.hdf5", "r+") as raw, h5py.File(raw, "w", track_order=True) as file:
            for number, episode in enumerate(episodes):
                _write_episode(file, number, episode, spaces)
                raw.raise_if_failed()
                steps += len(episode.rewards)
                if episode.whole:
                    returns.append(float(episode.rewards.sum()))
                else:
                    partial.append(number)
        if not steps:
            raise ConfigError("There is nothing to write: the buffer is empty.")
        name = re.sub(r"[^-\w]", "_", path.name)
        storage.update_metadata(
            {
                "total_episodes": len(returns) + len(partial),
                "total_steps": steps,
                "dataset_size": storage.get_size(),
                "dataset_id": name if re.search(r".-v\d+$", name) else f"{name}-v0",
                "minari_version": minari.__version__,
                "algorithm_name": origin,
                "longrein": {"format_version": files.FORMAT_VERSION, "partial_episodes": partial},
            }
        )
    description = f"Wrote {len(returns) + len(partial):,} episodes ({steps:,} steps) to {path}"
    if returns:
        description += f"\n  Mean return {sum(returns) / len(returns):.2f}"
    if partial:
        description += f"\n  {len(partial)} of the episodes lack their start or their end, and are not in that mean."
    return description


def _write_episode(file: Any, number: int, episode: Episode, spaces: Spaces) -> None:
    columns = {
        "observations": episode.observations[OWN] if spaces.masked else episode.observations,
        "actions": spaces.nested.nest(episode.actions) if spaces.nested else episode.actions,
        "rewards": episode.rewards,
        "terminations": episode.terminations,
        "truncations": episode.truncations,
        "infos": {MASK: episode.observations[MASK]} if spaces.masked else {},
    }
    _write_tree(file, name := f"episode_{number}", columns)
    file[name].attrs.update({"id": number, "total_steps": len(episode.rewards)})


def _write_tree(group: Any, name: str, arrays: Tree) -> None:
    if isinstance(arrays, tuple):
        arrays = {f"_index_{index}": part for index, part in enumerate(arrays)}
    if isinstance(arrays, dict):
        inner = group.create_group(name)
        for key, part in arrays.items():
            _write_tree(inner, key, part)
    else:  # Minari can extend an episode, so its arrays are resizable.
        group.create_dataset(name, data=arrays, chunks=True, maxshape=(None, *arrays.shape[1:]))


class _LateFailingFile(io.FileIO):
    """A file that hides a failed write from its writer, and raises the error on request or when its block ends."""

    _error: BaseException | None = None

    def write(self, content: Any) -> int:
        whole = memoryview(content).cast("B")

        def write_all() -> None:
            done = 0
            while done < len(whole):
                done += io.FileIO.write(self, whole[done:])

        self._attempt(write_all)
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        self._attempt(lambda: io.FileIO.truncate(self, size))
        return size or 0

    def raise_if_failed(self) -> None:
        if self._error:
            raise self._error

    def __exit__(self, kind: Any, *exception: Any) -> None:
        if kind is None:
            self._attempt(lambda: os.fsync(self.fileno()))
        self.close()
        self.raise_if_failed()

    def _attempt(self, action: Callable[[], object]) -> None:
        try:
            if self._error is None:
                action()
        except (OSError, KeyboardInterrupt) as error:
            self._error = error
