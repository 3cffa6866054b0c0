"""What Hydra and OmegaConf must be told before they can compose our configs."""

import functools
import importlib.util
import re
import secrets
from pathlib import Path
from typing import Any

from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.core.utils import setup_globals
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import DictConfig, OmegaConf

from longrein.config import catalog
from longrein.errors import ConfigError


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
    if not importlib.util.find_spec("hydra_plugins.hydra_joblib_launcher"):  # Our local launcher does its work.
        store.store("joblib", {"n_jobs": -1}, group="hydra/launcher")
    OmegaConf.register_new_resolver("when", _when, replace=True)
    OmegaConf.register_new_resolver("unique", lambda: secrets.token_hex(3), use_cache=True, replace=True)


@functools.cache
def register_for_other_apps() -> None:
    register()
    Plugins.instance().register(_OurConfigs)


def _when(key: str, choices: Any, value: Any, otherwise: Any, *, _root_: DictConfig) -> Any:
    """`${when:KEY,[CHOICES],VALUE,OTHERWISE}`: a default that follows another key."""
    return value if OmegaConf.select(_root_, key, default=None) in choices else otherwise
