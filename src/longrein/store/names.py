"""Other names for a file whose usual name is taken."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path


def numbered(path: Path) -> Iterator[Path]:
    """Yield `name.ext`, then `name_2.ext`, `name_3.ext` and so on."""
    yield path
    for number in itertools.count(2):
        yield path.with_stem(f"{path.stem}_{number}")


def unused(path: Path) -> Path:
    """Return the first path from `numbered` that does not exist yet."""
    return next(each for each in numbered(path) if not os.path.lexists(each))
