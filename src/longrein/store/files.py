"""Writing files so that a crash leaves either the old one or the new one."""

import itertools
import json
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from longrein.errors import ConfigError, LongreinError

FORMAT_VERSION = 3


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an OSError in the block, as from a full or read-only disk, into an error that names the file."""
    try:
        yield
    except OSError as error:
        raise LongreinError(
            f"Cannot write {path}: {error.strerror or error}. What was saved before is intact."
        ) from error


@contextmanager
def atomic(path: Path, keep_old_as: Path | None = None) -> Iterator[IO[bytes]]:
    """Yield a temporary file that replaces `path` if the block succeeds. The old file moves to `keep_old_as`."""
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if keep_old_as and path.exists():
                path.replace(keep_old_as)
            partial.replace(path)
        finally:
            with suppress(OSError):
                partial.unlink()


def vacant(path: Path, overwrite: bool) -> Path:
    """Resolve an output path. Raise if it is a folder, or an existing file that may not be overwritten."""
    path = path.expanduser().resolve()
    if path.is_dir() or (path.exists() and not overwrite):
        alternative = ", or pass --overwrite" if path.is_file() else ""
        raise ConfigError(f"{path} already exists. Choose another name{alternative}.")
    return path


def make_folder(path: Path) -> None:
    with writing(path):
        path.mkdir(parents=True, exist_ok=True)


@contextmanager
def new_folders(paths: Iterable[Path]) -> Iterator[None]:
    """Make these folders. If the block fails, those that did not exist before are removed again."""
    missing = sorted({folder for path in paths for folder in (path, *path.parents) if not folder.exists()})
    try:
        for folder in missing:
            make_folder(folder)
        yield
    except BaseException:
        for folder in reversed(missing):
            with suppress(OSError):
                folder.rmdir()
        raise


def write_text(path: Path, text: str) -> None:
    with atomic(path) as file:
        file.write(text.encode())


def to_json(values: dict[str, Any], indent: int | None = None) -> str:
    """Return the values as JSON, with null for each top-level number that is not finite."""
    finite = {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in values.items()}
    return json.dumps(finite, indent=indent, ensure_ascii=False) + "\n"


def read_json(path: Path) -> dict[str, Any]:
    try:
        return known_version(json.loads(path.read_bytes()), path)
    except (OSError, ValueError) as error:
        raise LongreinError(f"Cannot read {path}: {error}") from error


def known_version(content: dict[str, Any], path: Path) -> dict[str, Any]:
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise LongreinError(f"{path} was not written by Longrein.")
    if version > FORMAT_VERSION:
        raise LongreinError(
            f"{path} has format version {version}, and this Longrein reads up to {FORMAT_VERSION}. Upgrade Longrein."
        )
    return content


def numbered_names(path: Path) -> Iterator[Path]:
    """Yield `name.ext`, then `name_2.ext`, `name_3.ext` and so on."""
    yield path
    for number in itertools.count(2):
        yield path.with_stem(f"{path.stem}_{number}")


def unused_name(path: Path) -> Path:
    """Return the first path from `numbered_names` that does not exist yet."""
    return next(each for each in numbered_names(path) if not os.path.lexists(each))
