"""Longrein: reinforcement-learning experiments that compose, resume bit for bit, and run fast.

Importing this package is cheap. PyTorch and Hydra load when a function needs them.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from longrein.errors import ConfigError, LongreinError

if TYPE_CHECKING:
    from omegaconf import DictConfig
    from pandas import DataFrame

    from longrein.assembly.saved_policy import SavedPolicy
    from longrein.loop import Experiment

__all__ = ["ConfigError", "LongreinError", "build", "load", "open", "register_configs", "results", "train"]


def train(overrides: "Sequence[str] | DictConfig" = ()) -> dict[str, Any]:
    """Run or resume one experiment, as `longrein train` does, and return its summary.

    It takes a list of overrides, which may include `--config-dir DIR`, or a config that Hydra has composed.
    """
    from longrein.config.compose import Composer
    from longrein.runs import starting

    if isinstance(overrides, Mapping):
        return starting.train_composed(overrides)
    composer = Composer.from_arguments(overrides)
    return starting.train(composer, composer.compose())


def build(overrides: "Sequence[str] | DictConfig" = ()) -> "Experiment":
    """Check and build an experiment's parts without running it, for a loop of your own. `threads` is left to you."""
    from longrein.assembly import building, configs
    from longrein.config.compose import Composer
    from longrein.envs import instances
    from longrein.runs.starting import with_hydra

    composed = with_hydra(overrides) if isinstance(overrides, Mapping) else Composer.from_arguments(overrides).compose()
    with instances.for_one_run():
        config = configs.resolve(composed)
        if config["processes"] > 1:
            raise ConfigError("A loop of your own runs in one process. Leave processes out.")
        return building.build(config)


def register_configs() -> None:
    """Put Longrein's config and its groups on the search path of your own Hydra app. Call it before the app starts."""
    from longrein.config.extensions import register_for_other_apps

    register_for_other_apps()


def load(run_dir: str | Path, best: bool = False, step: int | None = None, agent: str | None = None) -> "SavedPolicy":
    """Load a run's last policy, the one that evaluated best, or the snapshot of a step.

    With several agents, `agent` names the one whose policy it is. It may be left out if all have the same.
    """
    from longrein.assembly import saved_policy

    return saved_policy.load(run_dir, best, step=step, agent=agent)


def open(run_dir: str | Path, device: str = "cpu", rank: int = 0) -> "Experiment":
    """Return a run's whole experiment as its checkpoint has it: agent, buffer, reward signals and envs.

    Nothing is written, so the run may still be training. With several processes, it is the share of one `rank`.
    """
    from longrein.runs import opening

    return opening.experiment(run_dir, device, rank)


def results(*directories: str | Path) -> "DataFrame":
    """Return a pandas frame with a row for each run under these directories and each step that it logged.

    Its columns are `run`, `state`, `seed`, each config key that varies among the runs, `step`, and the metrics.
    """
    from longrein.report import frame

    return frame.of(directories)
