"""Composition with Hydra.

Hydra's loader is used directly, not through `hydra.main`. So nothing is written before the config has been
checked, and no global Hydra is set up that could clash with a caller's own.
"""

import argparse
import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from longrein.config import catalog, hydra_settings, optuna_sweeper, passwords
from longrein.config.extensions import register
from longrein.config.hydra_internals import create_config_search_path
from longrein.config.loader import BUILDS_ON, Loader
from longrein.config.overrides import tidy
from longrein.errors import ConfigError
from longrein.store.config_values import flatten, text
from longrein.store.directory import Origin, RunDirectory

_NOT_OF_A_RUN = ("hydra", "preset", "launcher", "cases")
_SINGLE_GROUPS = ("agent", "network", "exploration", "buffer", "env", "logger", "tuned")


class Composer:
    """Composes a config from the overrides and config folders of one command line."""

    def __init__(self, overrides: Sequence[str], config_dirs: Sequence[Path] = (), config_name: str = "config") -> None:
        self.overrides, self.config_name = tidy(map(passwords.withheld, overrides)), config_name
        self.config_dirs = [folder.expanduser().resolve() for folder in config_dirs]
        self.origin = Origin.here(self.overrides, self.config_dirs)
        self.origin.extend_import_path()
        register()
        optuna_sweeper.register()
        search_path = create_config_search_path(str(catalog.CONF))
        for folder in self.config_dirs:
            if not folder.is_dir():
                raise ConfigError(f"--config-dir {folder} is not a directory.")
            if RunDirectory(folder).exists():  # A run that is to be repeated may have code of the user's own.
                self.origin.import_path.extend(RunDirectory.open(folder).import_path())
            search_path.prepend("command-line", f"folder://{folder}", SearchPathQuery(provider="main"))
        self.loader = Loader(search_path)

    @classmethod
    def from_arguments(cls, arguments: Sequence[str]) -> "Composer":
        """Make a composer from a list of overrides, which may include `--config-dir` and `--config-name`."""
        if isinstance(arguments, str):
            raise ConfigError("Pass the overrides as a list, such as ['agent=dqn', 'seed=1'].")
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--config-dir", "-cd", action="append", type=Path, default=[])
        parser.add_argument("--config-name", "-cn", default="config")
        flags, overrides = parser.parse_known_args(arguments)
        return cls(overrides, flags.config_dir, flags.config_name)

    def compose(self, mode: RunMode = RunMode.RUN) -> DictConfig:
        with self.explained():
            composed = self.loader.load_configuration(self.config_name, self.overrides, mode)
            hydra_settings.require_effect(composed)
            if mode == RunMode.RUN:
                with hydra_settings.published(composed):
                    hydra_settings.place(composed, RunDirectory(composed.hydra.run.dir).path)
            return composed

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn Hydra's errors into short ones."""
        try:
            yield
        except MissingConfigException as error:
            group, _, name = str(error.missing_cfg_file).partition("/")
            names = list(catalog.options(group, self.config_dirs))
            if group == "hydra" and name.startswith("launcher/"):
                raise ConfigError(f"hydra/{name.replace('/', '=')} is not supported. {catalog.LAUNCHERS}") from error
            if not name or not names:
                raise ConfigError(str(error).split("\n\n")[0]) from error
            close = difflib.get_close_matches(name.lower(), names, 1)
            advice = f"Did you mean {group}={close[0]}? " if close else ""
            if group == "env":
                advice += f"For a Gymnasium id, write env=gym env.id={name}. "
            raise ConfigError(f"There is no {group} '{name}'. {advice}Options: {', '.join(names)}.") from error
        except RecursionError:
            advice = "To build on another option of its group, name that alone, as in defaults: [sac, _self_]."
            raise ConfigError(f"A config file includes itself. {advice}") from None
        except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
            raise _brief(error) from error


def is_sweep(composed: DictConfig) -> bool:
    choices = composed.hydra.runtime.choices
    return bool(choices.get("sweep") or composed.get("cases")) or composed.hydra.mode == RunMode.MULTIRUN


def has_launcher(composed: DictConfig) -> bool:
    return bool(composed.get("launcher")) or composed.hydra.runtime.choices["hydra/launcher"] != "basic"


def as_data(composed: DictConfig) -> dict[str, Any]:
    """Return the run's part of the config as plain data, resolved but not yet validated."""
    written: Any = OmegaConf.to_container(composed)
    try:
        with hydra_settings.published(composed):
            config = {str(key): plain(composed[key]) for key in composed if key not in _NOT_OF_A_RUN}
            config = passwords.with_references(config, composed, str(written))
    except OmegaConfBaseException as error:
        raise _brief(error) from error
    if "groups" in config:  # a stored run's config, whose values no longer follow the seed
        config["groups"].pop("from_seed", None)
        return config
    choices = plain(composed.hydra.runtime.choices) if "hydra" in composed else {}
    groups = {group: choices.get(group) for group in _SINGLE_GROUPS} | {"agent_builds_on": choices.get(BUILDS_ON) or []}
    if from_seed := _following_the_seed({key: written[key] for key in written if key != "hydra"}):
        groups["from_seed"] = from_seed
    return config | {"groups": groups}


def apply_overrides(config: dict[str, Any], overrides: Sequence[str]) -> None:
    """Apply overrides to a plain config in place. They may only set values: no groups, sweeps or deletions."""
    try:
        parsed = OverridesParser.create().parse_overrides(tidy(map(passwords.withheld, overrides)))
    except HydraException as error:
        raise _brief(error) from error
    for change in parsed:
        *parents, last = change.key_or_group.split(".")
        section = config
        for name in parents:
            if isinstance(section, dict):
                section[name] = {} if section.get(name) is None else section[name]
                section = section[name]
        is_value = isinstance(section, dict) and change.key_or_group not in catalog.GROUPS
        if not is_value or change.is_sweep_override() or change.is_delete():
            raise ConfigError(f"{change.input_line} cannot be applied to a run that exists. Start a new one.")
        section[last] = change.value()


def plain(value: Any) -> Any:
    return OmegaConf.to_container(value, resolve=True, throw_on_missing=True) if OmegaConf.is_config(value) else value


def _following_the_seed(written: Mapping[str, Any]) -> dict[str, str]:
    """Return the interpolations that depend on the seed, directly or not, by their keys."""
    candidates = {key: text(value) for key, value in flatten(written).items() if "${" in str(value)}
    found: dict[str, str] = {}
    sources = ["seed"]
    for source in sources:  # The list grows during the loop.
        for key, value in candidates.items():
            if key not in found and re.search(rf"(\$\{{|oc\.select:)\s*\.*{re.escape(source)}\s*[,}}]", value):
                found[key] = value
                sources.append(key)
    return found


def _brief(error: BaseException) -> ConfigError:
    if missing := re.match(r"Missing mandatory value: ", str(error)):
        key = getattr(error, "full_key", str(error)[missing.end() :])
        return ConfigError(f"{key} has no default. Set it, as in {key}=VALUE.")
    lines = [*str(error).splitlines(), *str(error.__cause__ or "").splitlines()]
    boilerplate = ("See http", "object_type", "full_key", "reference_type")
    kept = [line for line in lines if line and not line.strip().startswith(boilerplate)]
    return ConfigError("\n".join(kept[:6]))
