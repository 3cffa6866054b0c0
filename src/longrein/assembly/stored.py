"""Functions that bring a stored config up to date with the options that its components now have."""

import copy
from typing import Any, cast

from longrein.assembly.schema import options_of, validate
from longrein.core import settings, tree
from longrein.core.images import reading
from longrein.core.spaces import Spaces
from longrein.core.views import PRIVILEGED, parts_of
from longrein.hooks import Hook
from longrein.store import migrations, tensor_files, user_code
from longrein.store.directory import RunDirectory


def config_of(directory: RunDirectory) -> settings.Config:
    """Return a run's config as the same command would produce it today. This imports the run's classes."""
    config = completed(directory.config())
    hooks_add_parts = any(map(_may_add_parts, config["hook"].values()))
    return cast(settings.Config, with_todays_defaults(directory, config, hooks_add_parts))


def with_todays_defaults(
    directory: RunDirectory, config: dict[str, Any], hooks_add_parts: bool = False
) -> dict[str, Any]:
    """Give an old run today's defaults for reading observations, where that makes no difference on its env."""
    if config["network"].get("actor_inputs") == "all" and "network.actor_inputs" in directory.missing_options(config):
        saved = tensor_files.load_policy(directory.policy_file) if directory.policy_file.exists() else None
        parts = parts_of(Spaces.from_description(saved["spaces"])) if saved else []
        if not (hooks_add_parts or set(parts) & set(PRIVILEGED)):
            config["network"]["actor_inputs"] = None
    return _with_todays_images(directory, config)


def _may_add_parts(hook: dict[str, Any]) -> bool:
    try:
        return user_code.locate(hook["_target_"]).observation_space is not Hook.observation_space
    except (ImportError, AttributeError, ValueError):  # Its policy may still load from its pickled objects.
        return True


def _with_todays_images(directory: RunDirectory, config: dict[str, Any]) -> dict[str, Any]:
    keys = [key for key in directory.missing_options(config) if key.rpartition(".")[2] in ("images", "whiten_images")]
    if keys and directory.policy_file.exists():
        leaves = tree.leaves(Spaces.from_description(tensor_files.load_policy(directory.policy_file)["spaces"]).layout)
    else:
        leaves = []
    aspects = 3 if config["agent"].get("normalize_observations") else 2  # Whitening matters only if it is asked for.
    old, new = ([(reading(leaf, rule) or ())[:aspects] for leaf in leaves] for rule in ("by_shape", "auto"))
    sections = dict(migrations.components(config))
    for owner, _, name in (key.rpartition(".") for key in keys):
        if name == "images" and old == new:
            sections[owner][name] = "auto"
        elif name == "whiten_images" and not any(old):
            sections[owner][name] = True
    return config


def completed(stored: dict[str, Any]) -> dict[str, Any]:
    """Return a stored config with the options that its components have gained since.

    Each gets its default unless `ADDED_OPTIONS` gives another value. So a user's new option must default to the old
    behaviour.
    """
    config = copy.deepcopy(stored)
    for _, section in migrations.components(config):
        try:
            cls = user_code.locate(section["_target_"])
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


def own_defaults(config: settings.Config) -> list[str]:
    """Return the keys of the options of the user's components that are at their defaults.

    A report imports no class, so this is its only way to know the value of an option that an older run lacks.
    """
    found = []
    for key, section in migrations.components(config):
        if not user_code.is_stock(section["_target_"]) and not key.startswith("logger"):
            defaults = validate(user_code.locate(section["_target_"]), {}, "", "")[0]
            found += [f"{key}.{name}" for name, value in defaults.items() if section.get(name) == value]
    return found


def _add_defaults(section: dict[str, Any], cls: type) -> None:
    section |= {name: value for name, value in validate(cls, {}, "", "")[0].items() if name not in section}
