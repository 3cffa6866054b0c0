"""Hyperparameter search with Optuna."""

import importlib
import importlib.util
from types import ModuleType

from longrein.errors import ConfigError, missing_extra


def studies() -> ModuleType:
    """Import and return `longrein.tuning.study`. Raise if Optuna 5 or later is not installed."""
    if not importlib.util.find_spec("optuna") or int(importlib.import_module("optuna").__version__.split(".")[0]) < 5:
        raise ConfigError(missing_extra("Tuning", "optuna"))
    return importlib.import_module("longrein.tuning.study")
