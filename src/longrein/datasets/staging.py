"""Putting a dataset in its place once it is complete, without touching any other file."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from longrein.errors import ConfigError
from longrein.store import files, locks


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
