"""Functions that produce a checked config, for a new run or for a stored one with overrides."""

import copy
import difflib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from omegaconf import DictConfig, OmegaConf

from longrein.assembly import env_check, schema
from longrein.assembly.check import check
from longrein.assembly.problems import Problem, override
from longrein.assembly.stored import completed
from longrein.config import catalog, hydra_settings
from longrein.config.compose import apply_overrides, as_data
from longrein.config.loader import IN_OWN_FILES, STRAYS
from longrein.config.overrides import key_of
from longrein.core import settings
from longrein.core.settings import Config
from longrein.errors import ConfigError
from longrein.store import migrations

KNOWN = (*schema.options_of(settings.Top), *catalog.GROUPS[:-2], *settings.SECTIONS)


def resolve(composed: DictConfig, **machine: Any) -> Config:
    """Check a composed config and return it as plain data. `machine` is passed on to `check`."""
    config, problems = _unchecked(composed)
    typed, is_new = set(map(key_of, hydra_settings.typed(composed))), "groups" not in composed
    in_own_files = composed.hydra.runtime.choices.get(IN_OWN_FILES, ()) if "hydra" in composed else ()
    with env_check.remembering_spaces():
        if is_new and env_check.shows_large_images(config):
            OmegaConf.update(composed, "preset.large_images", True, force_add=True)  # Some defaults read this.
            config, problems = _unchecked(composed)
        return check(config, typed, problems=problems, in_own_files=in_own_files, is_new=is_new, **machine)


def _unchecked(composed: DictConfig) -> tuple[dict[str, Any], list[Problem]]:
    """Return the config as plain data, and the problems with the top-level keys that the user added."""
    config = as_data(composed)
    if "groups" in composed:
        config = completed(migrations.upgrade_config(config))
    keys, problems = _own_keys(composed, config)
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
    existing = {section["_target_"]: section for section in migrations.loggers(config).values()}
    return existing.get(chosen["_target_"], chosen)


def _own_keys(composed: DictConfig, config: Mapping[str, Any]) -> tuple[list[str], list[Problem]]:
    """Return the top-level keys that the user has added, and the problems with them.

    Such a key must come from a file or be added with +. If it resembles one of Longrein's, it counts as a mistake
    unless an interpolation reads it.
    """
    keys = [key for key in config if key not in (*KNOWN, "groups")]
    if not keys:
        return [], []
    raw = str(OmegaConf.to_container(composed))
    strays = composed.hydra.runtime.choices.get(STRAYS, ()) if "hydra" in composed else ()
    stored = config["groups"].get("own_keys", ())
    problems = []
    for key in keys:
        is_read = key in stored or re.search(rf"\$\{{[^}}]*?(?<![\w.]){re.escape(key)}\b", raw)
        if not is_read and (mistake := next(_mistakes(key, config), None)):
            problems.append(mistake)
        elif typed := [stray for stray in strays if stray.partition(".")[0] == key]:
            advice = f"To add one of your own, write +{typed[0]}=VALUE."
            problems.append(Problem(f"{typed[0]} is not a key of the config. {advice}"))
    return keys, problems


def _mistakes(key: str, config: Mapping[str, Any]) -> Iterator[Problem]:
    name = schema.SYNONYMS.get(key, key)
    if key in ("gamma", "discount") or difflib.get_close_matches(name, KNOWN, 1, 0.75):
        yield schema.unknown_key("", key, config[key], list(KNOWN), "the config")
    for group in ("agent", "buffer", "exploration", "network", "env", "eval"):
        if name in _keys_of(config.get(group)):
            yield Problem(f"Nothing reads {key}. Write {override(f'{group}.{name}', config[key])} instead.")


def _keys_of(section: Any) -> Collection[str]:
    return section.keys() - {"id", "name"} if isinstance(section, dict) else ()
