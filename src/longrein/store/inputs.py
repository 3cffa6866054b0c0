"""The datasets and the other runs that a run reads."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from longrein.store.config_values import flatten
from longrein.store.directory import RunDirectory

_KEYS = r"dataset|init|eval\.opponents|env\.opponent|buffer\.demonstrations|hook\.\w+\.run|reward_signal\.\w+\.dataset"


def paths(config: Mapping[str, Any]) -> list[str]:
    """Return the paths of the config's inputs that are on disk. A checked config holds them as absolute paths."""
    values = [value for key, value in flatten(config).items() if re.fullmatch(_KEYS, key)]
    names = [name for value in values for name in (value if isinstance(value, (list, tuple)) else [value])]
    return [
        name
        for name in dict.fromkeys(names)
        if isinstance(name, str) and Path(name).is_absolute() and Path(name).exists()
    ]


def runs(config: Mapping[str, Any]) -> dict[str, RunDirectory]:
    return {path: run for path in paths(config) if (run := RunDirectory(path)).exists()}


def states(config: Mapping[str, Any]) -> list[list[Any]]:
    """Return the step count and the weights' digest of each run that the config reads, to detect a later change."""
    return [[run.summary().get(key) for key in ("steps", "weights_sha256")] for run in runs(config).values()]
