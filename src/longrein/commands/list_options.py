"""`longrein list`: print the options of the config groups, or the keys of one option with their meanings."""

import difflib
import shutil
import textwrap
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from longrein.config import catalog
from longrein.errors import ConfigError

if TYPE_CHECKING:
    from longrein.assembly.describing import Key

_SECTIONS = ("general", "eval", "log", "checkpoint", "hydra.sweeper")


def main(options: Namespace) -> None:
    folders, name = [folder.expanduser() for folder in options.config_dir], options.name
    if name is None or name in catalog.GROUPS:
        for group in [name] if name else catalog.GROUPS:
            print(f"{group}=[...]" if group in catalog.LISTED else f"{group}=")
            for option, path in sorted(catalog.options(group, folders).items()):
                print(f"  {option:<25}{catalog.description(path)}".rstrip())
        print(f"\nFor the keys of an option, or of {', '.join(_SECTIONS)}: longrein list NAME")
    elif name in _SECTIONS:
        _print_keys(section_keys(name))
    else:
        _print_options(name, folders)


def section_keys(name: str) -> list["Key"]:
    """The keys of a section that belongs to no component."""
    from longrein.assembly import describing  # This imports PyTorch, which a plain listing does without.
    from longrein.config import optuna_sweeper
    from longrein.core import settings
    from longrein.tuning.settings import Settings

    cls = {"general": settings.Top, "hydra.sweeper": Settings, **settings.SECTIONS}[name]
    values = optuna_sweeper.DEFAULTS | {"sampler": "tpe"} if cls is Settings else {}
    return describing.keys_of(cls, "" if name == "general" else f"{name}.", values)


def _print_options(name: str, folders: list[Path]) -> None:
    files = {
        (group, option): path for group in catalog.GROUPS for option, path in catalog.options(group, folders).items()
    }
    matches = [
        (group, option) for group, option in files if name in (option, f"{group}={option}", f"{group}=[{option}]")
    ]
    if not matches:
        close = difflib.get_close_matches(name, [*catalog.GROUPS, *_SECTIONS, *(option for _, option in files)], 1)
        advice = f"Did you mean {close[0]}?" if close else "`longrein list` shows them all."
        raise ConfigError(f"There is no group or option named {name}. {advice}")
    from longrein.assembly import describing

    for group, option in matches:
        print(_wrapped(f"{group}={option}: {catalog.description(files[group, option])}".rstrip(": "), 0))
        if group != "sweep":
            choice = describing.choice(group, option, folders)
            if choice.also_sets:
                print(_wrapped(f"It also sets {' '.join(map('='.join, choice.also_sets.items()))}", 0))
            _print_keys(choice.keys)


def _print_keys(keys: list["Key"]) -> None:
    for key in keys:
        print(f"\n  {key.name}={key.default}  ({key.type})")
        if key.meaning:
            print(_wrapped(key.meaning, 6))


def _wrapped(words: str, indent: int) -> str:
    width = min(shutil.get_terminal_size().columns, 100) - indent
    return textwrap.indent(textwrap.fill(words, max(width, 30), break_on_hyphens=False), " " * indent)
