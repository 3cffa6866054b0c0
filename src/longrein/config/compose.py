"""Composition with Hydra.

Hydra's loader is used directly, not through `hydra.main`. So nothing is written before the config has been
checked, and no global Hydra is set up that could clash with a caller's own.
"""

import argparse
import difflib
import functools
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from longrein.config import catalog, presets
from longrein.config.overrides import key_of, tidy
from longrein.errors import ConfigError, missing_extra
from longrein.store.directory import Origin

_NOT_OF_A_RUN = ("hydra", "preset", "launcher", "cases")
_SINGLE_GROUPS = ("agent", "network", "exploration", "buffer", "env", "logger", "tuned", "agent_builds_on")


class _UsersFolder(FileConfigSource):
    """Hydra's own would miss a `# @package` header behind a byte-order mark, a comment or `---`."""

    @staticmethod
    def scheme() -> str:
        return "folder"

    def load_config(self, config_path: str) -> Any:
        try:
            loaded = super().load_config(config_path)
            text = Path(self.path, self._normalize_file_name(config_path)).read_text(encoding="utf-8-sig")
            loaded.header = self._get_header_dict("\n".join(re.findall(r"^# *@package .*", text, re.MULTILINE)[:1]))
            return loaded
        except (UnicodeDecodeError, OSError) as error:
            raise ConfigError(f"{config_path} in {self.path} is not a YAML mapping in UTF-8: {error}") from error


class _Loader(ConfigLoaderImpl):
    """Lets every key through, so that the one check can list all mistakes, and `env.kwargs.x` needs no +."""

    def load_configuration(self, config_name: Any, overrides: list[str], *args: Any, **kwargs: Any) -> DictConfig:
        opened = [self._open(item) for item in overrides]
        composed = super().load_configuration(config_name, opened, *args, **kwargs)
        choices = composed.hydra.runtime.choices
        if choices.get("tuned") and not presets.lineage(self._defaults, "tuned"):
            typed = any(key_of(item) == "tuned" for item in opened)
            if typed and choices["tuned"] != presets.NONE:
                raise MissingConfigException("", f"tuned/{choices['tuned']}")
            if not typed and (name := presets.inherited(self._defaults, self._has_preset)):
                return self.load_configuration(config_name, [*overrides, f"tuned={name}"], *args, **kwargs)
            choices["tuned"] = None
        with open_dict(choices):
            choices.agent_builds_on = [
                name for name in presets.lineage(self._defaults, "agent") if name != choices.get("agent")
            ]
        return composed

    def _compose_config_from_defaults_list(self, defaults: list[Any], repo: Any) -> DictConfig:
        self._defaults = defaults
        return super()._compose_config_from_defaults_list(presets.with_own_files_last(defaults), repo)

    def _has_preset(self, name: str) -> bool:
        return self.repository.config_exists(f"tuned/{name}")

    def _open(self, override: str) -> str:
        key = key_of(override)
        if key == "tuned" and override.partition("=")[2] in ("null", ""):
            return f"tuned={presets.NONE}"
        if override.startswith("~") or key.startswith("hydra") or {"/", "@"} & set(key):
            return override
        is_group = key in catalog.GROUPS or ("." not in key and self.repository.group_exists(key))
        return override if is_group else "++" + override.lstrip("+")


class Composer:
    """One command line's worth of overrides and config folders."""

    def __init__(self, overrides: Sequence[str], config_dirs: Sequence[Path] = (), config_name: str = "config") -> None:
        self.overrides, self.config_name = tidy(overrides), config_name
        self.config_dirs = [folder.expanduser().resolve() for folder in config_dirs]
        self.origin = Origin.here(self.overrides, self.config_dirs)
        self.origin.extend_import_path()
        _register()
        search_path = create_config_search_path(str(catalog.CONF))
        for folder in self.config_dirs:
            if not folder.is_dir():
                raise ConfigError(f"--config-dir {folder} is not a directory.")
            search_path.prepend("command-line", f"folder://{folder}", SearchPathQuery(provider="main"))
        self.loader = _Loader(search_path)

    @classmethod
    def from_arguments(cls, arguments: Sequence[str]) -> "Composer":
        """Overrides, among which `--config-dir DIR` may stand."""
        if isinstance(arguments, str):
            raise ConfigError("Pass the overrides as a list, such as ['agent=dqn', 'seed=1'].")
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--config-dir", action="append", type=Path, default=[])
        flags, overrides = parser.parse_known_args(arguments)
        return cls(overrides, flags.config_dir)

    def compose(self, mode: RunMode = RunMode.RUN) -> DictConfig:
        with self.explained():
            return self.loader.load_configuration(self.config_name, self.overrides, mode)

    def varies(self) -> bool:
        """Whether an override has several values."""
        return any(item.is_sweep_override() for item in OverridesParser.create().parse_overrides(self.overrides))

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn Hydra's errors into short ones."""
        try:
            yield
        except MissingConfigException as error:
            if str(error.missing_cfg_file).startswith("hydra/sweeper/optuna"):
                raise ConfigError(missing_extra("Tuning", "optuna")) from error
            group, _, name = str(error.missing_cfg_file).partition("/")
            names = list(catalog.options(group, self.config_dirs))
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
    """What belongs to the run itself, as plain data that has yet to be checked."""
    try:
        config = {str(key): plain(composed[key]) for key in composed if key not in _NOT_OF_A_RUN}
    except OmegaConfBaseException as error:
        raise _brief(error) from error
    return config | {"groups": {group: plain(composed.hydra.runtime.choices.get(group)) for group in _SINGLE_GROUPS}}


def apply_overrides(config: dict[str, Any], overrides: Sequence[str]) -> None:
    """Set single values in plain data."""
    try:
        parsed = OverridesParser.create().parse_overrides(tidy(overrides))
    except HydraException as error:
        raise _brief(error) from error
    for change in parsed:
        *parents, last = change.key_or_group.split(".")
        section = config
        for name in parents:
            section = section.setdefault(name, {}) if isinstance(section, dict) else section
        is_value = isinstance(section, dict) and change.key_or_group not in catalog.GROUPS
        if not is_value or change.is_sweep_override() or change.is_delete():
            raise ConfigError(f"{change.input_line} cannot be applied to a run that exists. Start a new one.")
        section[last] = change.value()


@functools.cache
def _register() -> None:
    setup_globals()
    SourcesRegistry.instance().register(_UsersFolder)
    for name in catalog.options("sweep"):  # They lie outside conf/, so Hydra is told of each.
        ConfigStore.instance().store(name, catalog.read("sweep", name), group="sweep", package="_global_")
    OmegaConf.register_new_resolver("if_memory", _if_memory, replace=True)
    OmegaConf.register_new_resolver("unique", lambda: secrets.token_hex(3), use_cache=True, replace=True)


def _if_memory(value: Any, otherwise: Any, *, _root_: DictConfig) -> Any:
    return otherwise if OmegaConf.select(_root_, "network.memory", default="none") == "none" else value


def plain(value: Any) -> Any:
    return OmegaConf.to_container(value, resolve=True, throw_on_missing=True) if OmegaConf.is_config(value) else value


def _brief(error: BaseException) -> ConfigError:
    if missing := re.match(r"Missing mandatory value: ", str(error)):
        key = getattr(error, "full_key", str(error)[missing.end() :])
        return ConfigError(f"{key} has no default. Set it, as in {key}=VALUE.")
    lines = [*str(error).splitlines(), *str(error.__cause__ or "").splitlines()]
    kept = [line for line in lines if line and not line.strip().startswith(("See http", "object_type", "full_key"))]
    return ConfigError("\n".join(kept[:6]))
