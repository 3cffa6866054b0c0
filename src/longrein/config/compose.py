"""Composition with Hydra.

Hydra's loader is used directly, not through `hydra.main`. So nothing is written before the config has been
checked, and no global Hydra is set up that could clash with a caller's own.
"""

import argparse
import copy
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
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from longrein.config import catalog
from longrein.config.overrides import key_of, tidy
from longrein.errors import ConfigError
from longrein.runs.directory import Origin, RunDirectory

_SINGLE_GROUPS = ("agent", "exploration", "buffer", "env", "logger")


class _Loader(ConfigLoaderImpl):
    """Lets every key through, so that the one check can list all mistakes, and `env.kwargs.x` needs no +."""

    def load_configuration(self, config_name: Any, overrides: list[str], *args: Any, **kwargs: Any) -> DictConfig:
        return super().load_configuration(config_name, [*map(self._open, overrides)], *args, **kwargs)

    def _open(self, override: str) -> str:
        key = key_of(override)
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
        register_resolvers()
        search_path = create_config_search_path(str(catalog.CONF))
        for folder in self.config_dirs:
            if not folder.is_dir():
                raise ConfigError(f"--config-dir {folder} is not a directory.")
            search_path.prepend("command-line", f"file://{folder}", SearchPathQuery(provider="main"))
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

    def config(self) -> dict[str, Any]:
        """The checked config of a single run."""
        return resolve(self.compose())

    def train(self) -> dict[str, Any]:
        from longrein.runs.session import run

        composed = self.compose()
        config = resolve(composed)
        with self.explained():
            directory = RunDirectory(composed.hydra.run.dir)
        return run(directory, config, self.origin)

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn Hydra's errors into short ones."""
        try:
            yield
        except MissingConfigException as error:
            group, _, name = str(error.missing_cfg_file).partition("/")
            names = list(catalog.options(group, self.config_dirs))
            if not name or not names:
                raise ConfigError(str(error).split("\n\n")[0]) from error
            close = difflib.get_close_matches(name.lower(), names, 1)
            advice = f"Did you mean {group}={close[0]}? " if close else ""
            if group == "env":
                advice += f"For a Gymnasium id, write env=gym env.id={name}. "
            raise ConfigError(f"There is no {group} '{name}'. {advice}Options: {', '.join(names)}.") from error
        except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
            raise _brief(error) from error


def resolve(composed: DictConfig, hydra: DictConfig | None = None, **machine: Any) -> dict[str, Any]:
    """A composed config as plain, checked data. `machine` is passed on to the check."""
    from longrein.config.check import check

    hydra = composed.hydra if hydra is None else hydra
    try:
        config = {str(key): _plain(composed[key]) for key in composed if key not in ("hydra", "preset", "launcher")}
    except OmegaConfBaseException as error:
        raise _brief(error) from error
    config["groups"] = {group: hydra.runtime.choices.get(group) for group in _SINGLE_GROUPS}
    return check(config, typed={key_of(override) for override in hydra.overrides.task}, **machine)


def amend(stored: dict[str, Any], overrides: Sequence[str], **machine: Any) -> dict[str, Any]:
    """A stored config with overrides applied, checked again. Only `logger=` reads a config file."""
    from longrein.config.check import check

    config = copy.deepcopy(stored)
    try:
        parsed = OverridesParser.create().parse_overrides(tidy(overrides))
    except HydraException as error:
        raise _brief(error) from error
    for change in sorted(parsed, key=lambda change: change.key_or_group != "logger"):
        key, value = change.key_or_group, change.value()
        if key == "logger" and value in catalog.options("logger"):
            config["logger"], config["groups"]["logger"] = catalog.read("logger", str(value)), value
        elif key in catalog.GROUPS or change.is_sweep_override() or change.is_delete():
            raise ConfigError(f"{change.input_line} cannot be applied to a run that exists. Start a new one.")
        else:
            *parents, last = key.split(".")
            section = functools.reduce(lambda values, name: values.setdefault(name, {}), parents, config)
            section[last] = value
    return check(config, **machine)


def register_resolvers() -> None:
    setup_globals()
    OmegaConf.register_new_resolver("unique", lambda: secrets.token_hex(3), use_cache=True, replace=True)


def _plain(value: Any) -> Any:
    return OmegaConf.to_container(value, resolve=True, throw_on_missing=True) if OmegaConf.is_config(value) else value


def _brief(error: BaseException) -> ConfigError:
    if missing := re.match(r"Missing mandatory value: ", str(error)):
        key = getattr(error, "full_key", str(error)[missing.end() :])
        return ConfigError(f"{key} has no default. Set it, as in {key}=VALUE.")
    lines = [*str(error).splitlines(), *str(error.__cause__ or "").splitlines()]
    kept = [line for line in lines if line and not line.strip().startswith(("See http", "object_type", "full_key"))]
    return ConfigError("\n".join(kept[:6]))
