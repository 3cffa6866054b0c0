"""Writing a Minari dataset without loss, and putting it in place once complete without touching any other file.

Minari writes the metadata. The episodes are written here, in its layout, because its writer opens the HDF5 file by
name, and the HDF5 library crashes the process once a write to its file has failed.
"""

import io
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gymnasium.envs.registration import EnvSpec

from longrein.core.spaces import MASK, OWN, Spaces
from longrein.core.tree import Tree
from longrein.datasets.dataset import Episode
from longrein.errors import ConfigError, missing_extra
from longrein.store import files, locks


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


@contextmanager
def staged(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a folder to write in, which becomes `path/data` when the block ends. If the block fails, nothing stays.

    The scratch folder has a fixed name, so that the next attempt cleans up after a process that was killed.
    """
    beside, inside = (folder / f".{path.name}.longrein-partial" for folder in (path.parent, path))
    data = path / "data"
    with files.new_folders([path.parent]), files.writing(path):
        for left_over in filter(Path.exists, (beside, inside)):
            with locks.held(left_over / "lock"):
                _clear(left_over, data)
        _require_room(path, overwrite, inside)
        scratch = inside if path.is_dir() else beside  # An existing folder may be a file system of its own.
        try:
            with locks.held(scratch / "lock"):
                try:
                    (scratch / "new").mkdir()
                    yield scratch / "new/data"
                    _require_room(path, overwrite, inside)
                    if data.exists():
                        data.rename(scratch / "replaced")
                    if path.exists():
                        (scratch / "new/data").rename(data)
                    else:
                        (scratch / "new").rename(path)
                finally:
                    _clear(scratch, data)
        finally:
            with suppress(OSError):  # It is still there if the disk had no room for the lock.
                scratch.rmdir()


def _require_room(path: Path, overwrite: bool, scratch: Path) -> None:
    if not path.exists() or (path.is_dir() and set(path.iterdir()) <= {scratch}):
        return
    if not _files_of_dataset(path / "data") or (path / "data").is_symlink():
        raise ConfigError(f"{path} already exists, and is no dataset that can be replaced. Choose another directory.")
    if not overwrite:
        raise ConfigError(f"{path} already exists. Choose another directory, or pass --overwrite.")


def _files_of_dataset(data: Path) -> list[Path]:
    """Return the files of the Minari dataset in `data`, with the metadata last, or none if there is no dataset."""
    try:
        metadata = json.loads((data / "metadata.json").read_bytes())
        kind, episodes = metadata["data_format"], range(metadata["total_episodes"])
    except (OSError, ValueError, LookupError, TypeError):
        return []
    if kind == "hdf5":
        names = ["main_data.hdf5"]
    elif kind in ("arrow", "parquet"):
        names = [f"{number}/{name}" for number in episodes for name in (f"part-0.{kind}", "metadata.json")]
    else:
        return []
    return [data / name for name in [*names, "metadata.json"]]


def _clear(scratch: Path, data: Path) -> None:
    """Remove the scratch folder, after putting back the old dataset if that was moved into it.

    If the new dataset is already in place, only the user's other files are put back.
    """
    replaced = scratch / "replaced"
    if replaced.exists() and not data.exists():
        replaced.rename(data)
    elif replaced.exists():
        for file in _files_of_dataset(replaced):
            file.unlink(missing_ok=True)
            with suppress(OSError):
                if file.parent != replaced:
                    file.parent.rmdir()
        for other in list(replaced.iterdir()):
            other.rename(data / other.name)
    shutil.rmtree(scratch, ignore_errors=True)
