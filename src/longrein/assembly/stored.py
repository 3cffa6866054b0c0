"""Stored configs, brought up to the components as they are today."""

import copy
from typing import Any

from longrein.assembly import settings
from longrein.assembly.schema import locate, options_of, validate
from longrein.store import migrations


def completed(stored: dict[str, Any]) -> dict[str, Any]:
    """A stored config with the options that its components have gained since. Where no migration says otherwise,
    as for a user's own option, the default stands for the old behaviour."""
    config = copy.deepcopy(stored)
    for _, section in migrations.components(config):
        try:
            cls = locate(section["_target_"])
        except (ImportError, AttributeError, ValueError):  # The check reports that, where it matters.
            continue
        for base in cls.__mro__:
            added = migrations.ADDED_OPTIONS.get(f"{base.__module__.rpartition('.')[0]}.{base.__name__}", {})
            section |= {name: added[name] for name in options_of(cls) if name in added and name not in section}
        _add_defaults(section, cls)
    _add_defaults(config, settings.Top)
    for name, cls in settings.SECTIONS.items():
        _add_defaults(config.setdefault(name, {}), cls)
    return config


def _add_defaults(section: dict[str, Any], cls: type) -> None:
    section |= {name: value for name, value in validate(cls, {}, "", "")[0].items() if name not in section}
