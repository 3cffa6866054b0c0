"""Longrein: reinforcement-learning experiments that compose, resume bit for bit, and run fast.

Importing this package is cheap. PyTorch and Hydra load when a function needs them.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from longrein.errors import ConfigError, LongreinError

if TYPE_CHECKING:
    from longrein.loop import Experiment
    from longrein.runs.saved_policy import SavedPolicy

__all__ = ["ConfigError", "LongreinError", "build", "load", "train"]


def train(overrides: Sequence[str] = ()) -> dict[str, Any]:
    """Run or resume one experiment, as `longrein train` does, and return its summary."""
    from longrein.config.compose import Composer
    from longrein.runs import starting

    composer = Composer.from_arguments(overrides)
    return starting.train(composer, composer.compose())


def build(overrides: Sequence[str] = ()) -> "Experiment":
    """An experiment's parts, checked and built but not run, for a loop of your own. `threads` is left to you."""
    from longrein.assembly import building, configs
    from longrein.config.compose import Composer

    return building.build(configs.resolve(Composer.from_arguments(overrides).compose()))


def load(run_dir: str | Path, best: bool = False, step: int | None = None) -> "SavedPolicy":
    """A run's last policy, the one that evaluated best, or the snapshot of a step."""
    from longrein.runs.saved_policy import SavedPolicy

    return SavedPolicy(run_dir, best, step=step)
