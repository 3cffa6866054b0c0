"""Recording the command that started a study, and repeating it for `longrein resume`."""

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
    """Whether the text contains a literal password. A reference such as `${oc.env:NAME}` does not count."""
    masked = _REFERENCE.sub("***", text)
    return redact(masked) != masked


@contextmanager
def repeated(command: dict[str, Any], root: Path, overrides: Sequence[str]) -> Iterator[Composer]:
    """Yield a composer for the stored command plus `overrides`. The block runs in the command's working directory."""
    replaced = {"hydra.sweep.dir", *map(key_of, overrides)}
    dropped = ("launcher", "hydra.launcher", "hydra/launcher") if "launcher" in replaced else ()
    kept = [
        item for item in command["overrides"] if key_of(item) not in replaced and not key_of(item).startswith(dropped)
    ]
    if missing := list(filter(is_redacted, kept)):
        again = shlex.join(["longrein", "resume", str(root), *missing])
        raise ConfigError(f"A study does not store passwords. Give it again, in place of the stars: {again}")
    cwd, folders = _current_paths(command, root)
    with chdir(cwd):
        place = f"hydra.sweep.dir={quote(literal(str(root)))}"
        yield Composer([*kept, *overrides, place], folders, command["config_name"])


def _current_paths(command: dict[str, Any], root: Path) -> tuple[Path, list[Path]]:
    """Return where the command's working directory and config folders are now. If one is gone, it is assumed to have
    moved with the study, or else with the directory in which `resume` is called."""
    old_cwd, old_root = Path(command["cwd"]), _old_root(command)
    cwd = Path.cwd()
    if old_cwd.is_dir():
        cwd = old_cwd
    elif old_root.is_relative_to(old_cwd):
        clone = _moved(old_cwd, old_root, root)
        if _moved(old_root, old_cwd, clone).parent == root.parent:  # The study has kept its place inside `clone`.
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
    """Return where `path` is if it kept its position relative to `old` when that moved to `new`."""
    return Path(os.path.normpath(new / os.path.relpath(path, old)))


def _old_root(command: dict[str, Any]) -> Path:
    """Return the study's recorded directory. Format 2 has none, so the typed one or else `runs/study` is assumed."""
    typed = [item.partition("=")[2].strip("'\"") for item in command["overrides"] if key_of(item) == "hydra.sweep.dir"]
    return Path(command["cwd"], command.get("root") or (typed[-1] if typed else "runs/study"))
