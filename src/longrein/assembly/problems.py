"""The problems that the config check finds, and the error that lists them."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from longrein.errors import ConfigError
from longrein.store.config_values import text


@dataclass(frozen=True)
class Problem:
    cause: str
    fix: tuple[str, ...] = ()  # overrides that fix it when added to the command
    is_idle: bool = False  # whether the only problem is that a setting has no effect

    def __str__(self) -> str:
        return self.cause + (f"  Fix: {shlex.join(self.fix)}" if self.fix else "")


class Refusal(ConfigError):
    def __init__(self, problems: Sequence[Problem]) -> None:
        super().__init__(problems)
        self.problems = list(dict.fromkeys(problems))

    def __str__(self) -> str:
        return "\n".join(["This experiment cannot start:", *(f"  - {problem}" for problem in self.problems)])


def override(key: str, value: Any) -> str:
    """Return `key=value` as it would be typed on the command line."""
    return f"{key}={text(value)}"
