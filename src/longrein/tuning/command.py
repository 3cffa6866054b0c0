"""The command that started a study, as its record keeps it, and as `longrein resume` repeats it."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

from longrein.config.compose import Composer
from longrein.config.overrides import key_of, literal, quote
from longrein.errors import ConfigError
from longrein.store.secrets import is_redacted, redact

_REFERENCE = re.compile(r"\$\{(?:oc\.env:)?[\w.]+\}")


def to_record(composer: Composer, root: Path) -> dict[str, Any]:
    return {
        "overrides": [redact(item) if has_password(item) else item for item in composer.overrides],
        "config_dirs": list(map(str, composer.config_dirs)),
        "config_name": composer.config_name,
        "cwd": str(Path.cwd()),
        "root": str(root),
    }


def has_password(text: str) -> bool:
    """Whether the text spells a password out. A reference such as `${oc.env:NAME}` gives none away."""
    masked = _REFERENCE.sub("***", text)
    return redact(masked) != masked


@contextmanager
def repeated(command: dict[str, Any], root: Path, overrides: Sequence[str]) -> Iterator[Composer]:
    """The stored command with `overrides`. The block runs in the directory where the command was typed."""
    replaced = {"hydra.sweep.dir", *map(key_of, overrides)}
    dropped = ("launcher", "hydra.launcher", "hydra/launcher") if "launcher" in replaced else ()
    kept = [
        item for item in command["overrides"] if key_of(item) not in replaced and not key_of(item).startswith(dropped)
    ]
    if missing := list(filter(is_redacted, kept)):
        again = shlex.join(["longrein", "resume", str(root), *missing])
        raise ConfigError(f"A study does not store passwords. Give it again, in place of the stars: {again}")
    cwd, folders = _whereabouts(command, root)
    with chdir(cwd):
        place = f"hydra.sweep.dir={quote(literal(str(root)))}"
        yield Composer([*kept, *overrides, place], folders, command["config_name"])


def _whereabouts(command: dict[str, Any], root: Path) -> tuple[Path, list[Path]]:
    """Where the command's working directory and config folders are now. One that is gone has moved with the study, or
    else with the directory in which `resume` is called."""
    old_cwd, old_root = Path(command["cwd"]), _old_root(command)
    cwd = Path.cwd()
    if old_cwd.is_dir():
        cwd = old_cwd
    elif old_root.is_relative_to(old_cwd):
        clone = _moved(old_cwd, old_root, root)
        if _moved(old_root, old_cwd, clone).parent == root.parent:  # The study has kept its place in it.
            cwd = clone
    folders = []
    for old in map(Path, command["config_dirs"]):
        places = (old, _moved(old, old_cwd, cwd), _moved(old, old_root, root))
        if not (folder := next(filter(Path.is_dir, places), None)):
            raise ConfigError(
                f"The study's --config-dir {old} is gone. Repeat its `longrein train` command with that folder's "
                f"new place and hydra.sweep.dir={root}"
            )
        folders.append(folder)
    return cwd, folders


def _moved(path: Path, old: Path, new: Path) -> Path:
    """Where `path` is if it has moved along as `old` became `new`."""
    return Path(os.path.normpath(new / os.path.relpath(path, old)))


def _old_root(command: dict[str, Any]) -> Path:
    """Format 2 does not record the study's directory. It is the one that was typed, or else one in `runs`."""
    typed = [item.partition("=")[2].strip("'\"") for item in command["overrides"] if key_of(item) == "hydra.sweep.dir"]
    return Path(command["cwd"], command.get("root") or (typed[-1] if typed else "runs/study"))
