"""Searching for settings."""

import importlib
import importlib.util
from types import ModuleType

from longrein.errors import ConfigError, missing_extra


def studies() -> ModuleType:
    """`longrein.tuning.study`, which needs Optuna."""
    if not importlib.util.find_spec("optuna") or int(importlib.import_module("optuna").__version__.split(".")[0]) < 5:
        raise ConfigError(missing_extra("Tuning", "optuna"))
    return importlib.import_module("longrein.tuning.study")
