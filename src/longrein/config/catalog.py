"""The config files that ship with the package, read without composing them."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

GROUPS = ("agent", "network", "exploration", "reward_signal", "buffer", "env", "hook", "logger", "launcher", "sweep")
LISTED = ("reward_signal", "hook")  # the groups that take a list of options

LAUNCHERS = "Use launcher=local or launcher=slurm."

_PACKAGE = Path(__file__).resolve().parents[1]
# A checkout keeps these folders at its root; a wheel holds them inside the package.
_ROOT = _PACKAGE if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1]
CONF, SWEEPS = _ROOT / "conf", _ROOT / "sweeps"


def options(group: str, config_dirs: Sequence[Path] = ()) -> dict[str, Path]:
    """A group's option files by name. Names that start with `_` are shared parts, not options."""
    folders = [*(folder / group for folder in config_dirs), SWEEPS if group == "sweep" else CONF / group]
    return {path.stem: path for folder in folders for path in sorted(folder.glob("[!_]*.yaml"))}


def description(path: Path) -> str:
    """Return the first comment in a config file, other than its `@package` header."""
    for line in path.read_text(encoding="utf-8-sig", errors="replace").splitlines():
        if line.startswith("#") and "@package" not in line:
            return line.lstrip("# ")
    return ""


def read(group: str, name: str) -> dict[str, Any]:
    return yaml.safe_load(options(group)[name].read_text(encoding="utf-8")) or {}


@functools.cache
def root() -> dict[str, Any]:
    return yaml.safe_load((CONF / "config.yaml").read_text(encoding="utf-8"))


@functools.cache
def agent_choices(agent: str) -> dict[str, str]:
    """Return the options that a built-in agent's file picks from other groups."""
    entries = read("agent", agent)["defaults"] if agent in options("agent") else []
    picks = [entry for entry in entries if isinstance(entry, dict)]
    return {key.removeprefix("override /"): value for pick in picks for key, value in pick.items()}
