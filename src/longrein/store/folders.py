"""Folders that are made for an output, and that go again if the output is not written."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from longrein.store import files


@contextmanager
def made_for(output: Path) -> Iterator[None]:
    """Make the folders above `output`. If the block fails, remove those that were made and are still empty."""
    missing: list[Path] = []
    try:
        with files.writing(output):
            missing = [folder for folder in output.parents if not folder.exists()]
            output.parent.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException:
        for folder in missing:
            with suppress(OSError):
                folder.rmdir()
        raise
