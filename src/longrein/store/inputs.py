"""The datasets and the other runs that a run reads."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from longrein.store.config_values import flatten
from longrein.store.directory import RunDirectory

_KEYS = r"dataset|init|eval\.opponents|env\.opponent|buffer\.demonstrations|hook\.\w+\.run|reward_signal\.\w+\.dataset"


def paths(config: Mapping[str, Any]) -> list[str]:
    """Return those that are on disk. A checked config has their absolute paths."""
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
    """Return the steps and the weights that each of the other runs has now, which show whether it changes later."""
    return [[run.summary().get(key) for key in ("steps", "weights_sha256")] for run in runs(config).values()]
