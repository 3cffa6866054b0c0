"""Functions that produce a checked config, for a new run or for a stored one with overrides."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from omegaconf import DictConfig, OmegaConf

from longrein.assembly import env_check, own_keys
from longrein.assembly.check import check
from longrein.assembly.problems import Problem
from longrein.assembly.stored import completed
from longrein.config import catalog, hydra_settings
from longrein.config.compose import apply_overrides, as_data
from longrein.config.loader import IN_OWN_FILES
from longrein.config.overrides import key_of
from longrein.core.settings import Config
from longrein.errors import ConfigError
from longrein.store import migrations


def resolve(composed: DictConfig, **machine: Any) -> Config:
    """Check a composed config and return it as plain data. `machine` is passed on to `check`."""
    config, problems = _unchecked(composed)
    typed, is_new = set(map(key_of, hydra_settings.typed(composed))), "groups" not in composed
    in_own_files = composed.hydra.runtime.choices.get(IN_OWN_FILES, ()) if "hydra" in composed else ()
    with env_check.remembering_spaces():
        if is_new and env_check.shows_large_images(config.get("env")):
            OmegaConf.update(composed, "preset.large_images", True, force_add=True)  # Some defaults read this.
            config, problems = _unchecked(composed)
        return check(config, typed, problems=problems, in_own_files=in_own_files, is_new=is_new, **machine)


def _unchecked(composed: DictConfig) -> tuple[dict[str, Any], list[Problem]]:
    """Return the config as plain data, and the problems with the top-level keys that the user added."""
    config = as_data(composed)
    if "groups" in composed:
        config = completed(migrations.upgrade_config(config))
    keys, problems = own_keys.find(composed, config)
    if keys:
        config["groups"]["own_keys"] = keys
    return config, problems


def amend(stored: Mapping[str, Any], overrides: Sequence[str], **machine: Any) -> Config:
    """Apply overrides to a stored config and check it again. Only `logger=` reads a config file."""
    config = copy.deepcopy(dict(stored))
    for choice in [item.partition("=")[2] for item in overrides if key_of(item) == "logger"]:
        sections = {name.strip(): _logger(name.strip(), config) for name in choice.strip("[]").split(",")}
        config["logger"] = sections if len(sections) > 1 else next(iter(sections.values()))
        config["groups"]["logger"] = ",".join(sections)
    apply_overrides(config, [item for item in overrides if key_of(item) != "logger"])
    return check(config, **machine)


def _logger(name: str, config: dict[str, Any]) -> dict[str, Any]:
    """Return a logger's section: the run's existing one if it has that logger, or else the default."""
    if name not in catalog.options("logger"):
        raise ConfigError(f"There is no logger '{name}'. Options: {', '.join(catalog.options('logger'))}.")
    chosen = catalog.read("logger", name)
    return next(
        (existing for existing in migrations.loggers(config).values() if existing["_target_"] == chosen["_target_"]),
        chosen,
    )
