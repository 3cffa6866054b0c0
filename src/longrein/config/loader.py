"""Hydra's config loader, extended with inherited presets, several loggers, and new keys that need no `+`."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.config_search_path import ConfigSearchPath
from hydra.errors import MissingConfigException
from omegaconf import DictConfig, OmegaConf, open_dict

from longrein.config import catalog, presets
from longrein.config.hydra_internals import ConfigLoaderImpl
from longrein.config.overrides import key_of, literal
from longrein.errors import ConfigError
from longrein.store.config_values import flatten

# Entries that the loader adds to `hydra.runtime.choices`: the agent files that the chosen one builds on, the keys that
# were typed without + and are in no file, and the keys that the user's files set.
BUILDS_ON, STRAYS, IN_OWN_FILES = "agent_builds_on", "keys_in_no_file", "keys_in_own_files"
_RUN_DIR = "runs/${now:%Y-%m-%d_%H-%M-%S}_${unique:}"
_HEADER = "Make its first line: # @package _global_"


class Loader(ConfigLoaderImpl):
    """Accepts any key, so that validation can later list all mistakes at once, and `env.kwargs.x` needs no `+`."""

    def __init__(self, search_path: ConfigSearchPath) -> None:
        super().__init__(search_path)
        for source in self.repository.get_sources():  # Hydra would copy every stored config twice for each composition.
            vars(source)["__deepcopy__"] = lambda _, same=source: same

    def load_configuration(self, config_name: Any, overrides: list[str], *args: Any, **kwargs: Any) -> DictConfig:
        # Unlike `self.repository`, this repository includes the folders of hydra.searchpath.
        self._groups = self._parse_overrides_and_create_caching_repo(config_name, [*filter(is_hydras, overrides)])[1]
        composed = self._with_its_preset(config_name, overrides, *args, **kwargs)
        typed = [item for item in overrides if not is_hydras(item)]
        plain = [key_of(item) for item in typed if item[0] not in "+~" and not self.is_group(key_of(item))]
        choices = composed.hydra.runtime.choices
        with open_dict(choices):
            choices[STRAYS] = [key for key in plain if not _has(self._from_files, key)]
            choices[IN_OWN_FILES] = self._in_own_files
            lineage = presets.lineage(self._defaults, "agent")
            choices[BUILDS_ON] = [name for name in lineage if name != choices.get("agent")]
            if len(self._loggers) == 1:
                choices.logger = self._loggers[0]
        note_overrides(composed, typed)
        composed.hydra.runtime.cwd = literal(str(Path.cwd()))
        if composed.hydra.job.name in (None, "UNKNOWN_NAME"):
            composed.hydra.job.name = "train"
        self._require_headers()
        return composed

    def chosen(self) -> list[str]:
        """Return the group options that the primary config chose when it was last composed, such as `agent/ppo`."""
        primary = next(entry.config_path for entry in self._defaults if entry.primary)
        return [entry.config_path for entry in self._defaults if entry.parent == primary and "/" in entry.config_path]

    def is_group(self, key: str) -> bool:
        is_a_path = "/" in key or "@" in key
        return key in catalog.GROUPS or is_a_path or ("." not in key and self._groups.group_exists(key))

    def _with_its_preset(self, config_name: Any, overrides: list[str], *args: Any, **kwargs: Any) -> DictConfig:
        rewritten = [each for item in overrides for each in self._rewritten(item)]
        composed = super().load_configuration(config_name, rewritten, *args, **kwargs)
        choices = composed.hydra.runtime.choices
        if choices.get("tuned") and not presets.lineage(self._defaults, "tuned"):
            typed = any(key_of(item) == "tuned" for item in rewritten)
            if typed and choices["tuned"] != presets.NONE:
                raise MissingConfigException("", f"tuned/{choices['tuned']}")
            if not typed and (name := presets.inherited(self._defaults, self._has_preset)):
                return self._with_its_preset(config_name, [*overrides, f"tuned={name}"], *args, **kwargs)
            choices["tuned"] = None
        return composed

    def _compose_config_from_defaults_list(self, defaults: list[Any], repo: Any) -> DictConfig:
        self._defaults = defaults
        self._loggers, self._in_own_files = _give_each_logger_a_section(defaults), list[str]()
        composed = super()._compose_config_from_defaults_list(presets.with_own_files_last(defaults), repo)
        job_keys = [str(key) for key in composed if key != "hydra"]
        self._from_files = OmegaConf.to_container(OmegaConf.masked_copy(composed, job_keys))
        if "groups" in composed:  # a stored run's config, which says nothing of where a run goes
            composed.hydra.run.dir = composed.hydra.sweep.dir = _RUN_DIR
        return composed

    def _load_single_config(self, default: Any, repo: Any) -> Any:
        loaded = super()._load_single_config(default, repo)
        is_user_file = loaded.provider == "command-line" or "hydra.searchpath" in loaded.provider
        if is_user_file and not default.config_path.startswith("tuned/") and "groups" not in loaded.config:
            values: Any = OmegaConf.to_container(loaded.config)
            self._in_own_files += [key for key, value in flatten(values).items() if "preset." not in str(value)]
        return loaded

    def _has_preset(self, name: str) -> bool:
        return self._groups.config_exists(f"tuned/{name}")

    def _rewritten(self, override: str) -> list[str]:
        key, value = key_of(override), override.partition("=")[2]
        if value in ("null", "") and not override.startswith("~"):
            unset = {"tuned": [f"tuned={presets.NONE}"], "logger": ["logger=none"], "launcher": [], "sweep": []}
            if key in unset:
                return unset[key]
        if override.startswith("~") or key.startswith("hydra") or self.is_group(key):
            return [override]
        if "." not in key and override.startswith("+"):
            _require_its_folder(key, value)
        return ["++" + override.lstrip("+")]

    def _require_headers(self) -> None:
        """Raise if a file that is meant to set top-level keys lacks the `# @package _global_` header."""
        files: Any = self._from_files
        for entry in self._defaults:
            section = files.get(entry.package) if entry.config_path.startswith(f"{entry.package}/") else None
            stock = entry.package in catalog.GROUPS and entry.package != "sweep"
            meant = isinstance(section, dict) and section.keys() & {*catalog.GROUPS, "hydra", "seed", "steps", "eval"}
            if (meant and not stock) or (section and entry.package in ("sweep", "tuned", "experiment")):
                raise ConfigError(f"{entry.config_path}.yaml would put its keys under {entry.package}. {_HEADER}")


def is_hydras(override: str) -> bool:
    return key_of(override).startswith(("hydra.", "hydra/"))


def note_overrides(composed: DictConfig, typed: Sequence[str]) -> None:
    """Record the overrides in Hydra's config as they were typed, not as the loader rewrote them."""
    job = composed.hydra.job
    style = job.config.override_dirname
    composed.hydra.overrides.task = list(typed)
    included = sorted(item for item in typed if key_of(item) not in style.exclude_keys)
    job.override_dirname = style.item_sep.join(included).replace("=", style.kv_sep)


def _has(section: Any, key: str) -> bool:
    for name in key.split("."):
        if not isinstance(section, dict) or name not in section:
            return isinstance(section, list)
        section = section[name]
    return True


def _give_each_logger_a_section(defaults: list[Any]) -> list[str]:
    """Return the chosen loggers. If there are several, put each, with the files it builds on, under `logger.NAME`."""
    entries = {entry.config_path: entry for entry in defaults if entry.config_path.startswith("logger/")}

    def chosen(entry: Any) -> str:
        return chosen(entries[entry.parent]) if entry.parent in entries else entry.config_path.removeprefix("logger/")

    names = list(dict.fromkeys(map(chosen, entries.values())))
    if len(names) > 1:
        for entry in defaults:
            if entry.config_path in entries and entry.package == "logger":
                entry.package = f"logger.{chosen(entry)}"
    return names


def _require_its_folder(key: str, value: str) -> None:
    """Raise if `+key=value` seems to name a file outside the search path. It would be taken for a plain new key."""
    found = [folder for folder in (Path(), *Path().glob("*/")) if os.path.isfile(f"{folder}/{key}/{value}.yaml")]  # noqa: PTH113
    if found or key == "experiment":
        folder = shlex.quote(str(found[0])) if found else "DIR"
        raise ConfigError(f"+{key}={value} means the file {folder}/{key}/{value}.yaml. Add: --config-dir {folder}")
