"""Composing a config takes longer than most tests' training, so the tests share the work that only stock files decide.

A user's files are read every time, overrides are applied every time, and new processes compose without this.
"""

import functools
import pickle

import omegaconf.base
from hydra._internal import defaults_list
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import ConfigRepository
from hydra.core.object_type import ObjectType

from longrein.config import catalog

_load, _merge = ConfigRepository.load_config, ConfigLoaderImpl._compose_config_from_defaults_list
_known_choices = defaults_list._create_interpolation_map
_pickled = {}


def install(monkeypatch):
    monkeypatch.setattr(ConfigRepository, "load_config", _load_once)
    monkeypatch.setattr(ConfigLoaderImpl, "_compose_config_from_defaults_list", _merge_once)
    monkeypatch.setattr(defaults_list, "_create_interpolation_map", _known_choices_if_needed)
    monkeypatch.setattr(omegaconf.base, "parse", functools.cache(omegaconf.base.parse))


def _load_once(repository, config_path):
    source = repository._find_object_source(config_path, ObjectType.CONFIG)
    if source is None or source.path not in ("hydra.conf", str(catalog.CONF)):
        return _load(repository, config_path)
    return _copy_of((source.provider, source.path, config_path), lambda: _load(repository, config_path))


def _merge_once(loader, defaults, repo):
    files = [repo.load_config(entry.config_path) for entry in defaults]
    if not all(file.provider == "hydra" or file.path == f"file://{catalog.CONF}" for file in files):
        return _merge(loader, defaults, repo)
    key = tuple((entry.config_path, entry.package) for entry in defaults)
    return _copy_of(key, lambda: _merge(loader, defaults, repo))


def _known_choices_if_needed(overrides, defaults, self_added):
    is_needed = any(entry.is_interpolation() for entry in defaults)
    return _known_choices(overrides, defaults, self_added) if is_needed else None


def _copy_of(key, make):
    """Hydra changes what it is given, and unpickling is the quickest deep copy."""
    if key not in _pickled:
        _pickled[key] = pickle.dumps(make())
    return pickle.loads(_pickled[key])
