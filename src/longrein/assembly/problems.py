"""What the check found."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from longrein.errors import ConfigError
from longrein.store.differences import text


@dataclass(frozen=True)
class Problem:
    cause: str
    fix: tuple[str, ...] = ()  # overrides to add
    is_idle: bool = False  # whether it is only that a setting has no effect

    def __str__(self) -> str:
        return self.cause + (f"  Fix: {shlex.join(self.fix)}" if self.fix else "")


class Refusal(ConfigError):
    def __init__(self, problems: Sequence[Problem]) -> None:
        super().__init__(problems)
        self.problems = list(dict.fromkeys(problems))

    def __str__(self) -> str:
        return "\n".join(["This experiment cannot start:", *(f"  - {problem}" for problem in self.problems)])


def override(key: str, value: Any) -> str:
    """`key=value` as one would type it."""
    return f"{key}={text(value)}"
