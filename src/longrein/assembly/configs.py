"""Checked configs: of a new run, and of a stored one with changes."""

import copy
from collections.abc import Sequence
from typing import Any

from omegaconf import DictConfig

from longrein.assembly.check import check
from longrein.config import catalog
from longrein.config.compose import apply_overrides, as_data
from longrein.config.overrides import key_of
from longrein.errors import ConfigError


def resolve(composed: DictConfig, **machine: Any) -> dict[str, Any]:
    """A composed config as plain, checked data. `machine` is passed on to the check."""
    return check(as_data(composed), typed={key_of(override) for override in composed.hydra.overrides.task}, **machine)


def amend(stored: dict[str, Any], overrides: Sequence[str], **machine: Any) -> dict[str, Any]:
    """A stored config with overrides applied, checked again. Only `logger=` reads a config file."""
    config = copy.deepcopy(stored)
    for name in [item.partition("=")[2] for item in overrides if key_of(item) == "logger"]:
        if name not in catalog.options("logger"):
            raise ConfigError(f"There is no logger '{name}'. Options: {', '.join(catalog.options('logger'))}.")
        if (chosen := catalog.read("logger", name))["_target_"] != config["logger"]["_target_"]:
            config["logger"], config["groups"]["logger"] = chosen, name
    apply_overrides(config, [item for item in overrides if key_of(item) != "logger"])
    return check(config, **machine)
