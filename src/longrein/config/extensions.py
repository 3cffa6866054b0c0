"""What Longrein adds to Hydra and OmegaConf: a config source, stored configs and resolvers."""

import functools
import importlib.util
import re
import secrets
from pathlib import Path
from typing import Any

from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.core.utils import setup_globals
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import DictConfig, OmegaConf

from longrein.config import catalog
from longrein.config.hydra_internals import FileConfigSource, SourcesRegistry
from longrein.errors import ConfigError


class _UsersFolder(FileConfigSource):
    """A config source that, unlike Hydra's, finds a `# @package` header after a byte-order mark, comment or `---`."""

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


class _OurConfigs(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        search_path.append("longrein", f"file://{catalog.CONF}")


@functools.cache
def register() -> None:
    setup_globals()
    SourcesRegistry.instance().register(_UsersFolder)
    store = ConfigStore.instance()
    for name in catalog.options("sweep"):  # They lie outside conf/, so Hydra is told of each.
        store.store(name, catalog.read("sweep", name), group="sweep", package="_global_")
    if not importlib.util.find_spec("hydra_plugins.hydra_joblib_launcher"):  # Our local launcher stands in for it.
        store.store("joblib", {"n_jobs": -1}, group="hydra/launcher")
    OmegaConf.register_new_resolver("when", _when, replace=True)
    OmegaConf.register_new_resolver("on_large_images", _on_large_images, replace=True)
    OmegaConf.register_new_resolver("grows_with_envs", _grows_with_envs, replace=True)
    OmegaConf.register_new_resolver("shared_by_envs", _shared_by_envs, replace=True)
    OmegaConf.register_new_resolver("unique", lambda: secrets.token_hex(3), use_cache=True, replace=True)


@functools.cache
def register_for_other_apps() -> None:
    register()
    Plugins.instance().register(_OurConfigs)


def _when(key: str, choices: Any, value: Any, otherwise: Any, *, _root_: DictConfig) -> Any:
    """`${when:KEY,[CHOICES],VALUE,OTHERWISE}`: a default that follows another key."""
    return value if OmegaConf.select(_root_, key, default=None) in choices else otherwise


def _on_large_images(value: Any, otherwise: Any, *, _root_: DictConfig) -> Any:
    """`${on_large_images:VALUE,OTHERWISE}`: a default that follows the env's observations, once those are known."""
    return _when("preset.large_images", [True], value, otherwise, _root_=_root_)


def _grows_with_envs(base: Any, envs: int, *, _root_: DictConfig) -> Any:
    """`${grows_with_envs:BASE,ENVS}`: BASE for every ENVS envs, rounded up."""
    return base * -(-_num_envs(_root_) // envs) if isinstance(base, int) else base


def _shared_by_envs(total: int, least: int, most: int, *, _root_: DictConfig) -> int:
    """`${shared_by_envs:TOTAL,LEAST,MOST}`: each env's share of TOTAL, as a multiple of LEAST up to MOST."""
    return min(max(total // _num_envs(_root_) // least, 1) * least, most)


def _num_envs(config: DictConfig) -> int:
    """Return `env.num_envs`, or 1 if it is not a valid count. Validation reports such a value later."""
    count = OmegaConf.select(config, "env.num_envs", default=1)
    return int(count) if isinstance(count, (int, float)) and 1 <= count < float("inf") else 1
