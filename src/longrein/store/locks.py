"""File locks, which the operating system releases no matter how their process ends."""

import errno
import fcntl
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from longrein.errors import ConfigError
from longrein.store import files

log = logging.getLogger(__name__)

_ENOTSUPP = 524  # a kernel-internal error code, which Cray's mounts pass on to programs

# A forked child closes these files. A lock lasts while any process has its file open, and a simulator that an env
# forks may outlive the run.
_HELD: set[IO[str]] = set()
os.register_at_fork(after_in_child=lambda: [file.close() for file in _HELD])


@contextmanager
def held(path: Path) -> Iterator[None]:
    """Hold an exclusive lock on `path` within the block, or raise if another process holds it."""
    with files.writing(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a")
    with file:
        for _ in range(10):  # Retry, because `is_held` also takes the lock for a moment.
            if _try(file, fcntl.LOCK_EX):
                break
            time.sleep(0.05)
        else:
            raise ConfigError(f"Another process is working in {path.parent}. Stop it, or choose another directory.")
        _HELD.add(file)
        try:
            yield
        finally:
            _HELD.discard(file)


def is_held(path: Path) -> bool:
    try:
        with path.open() as file:
            return not _try(file, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _try(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, _ENOTSUPP):
            raise
        if kind == fcntl.LOCK_EX:
            log.warning("This file system has no locks, so a second process on this directory would go unnoticed.")
    return True
