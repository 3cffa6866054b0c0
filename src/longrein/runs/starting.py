"""From one command line to its run."""

from typing import Any

from omegaconf import DictConfig

from longrein.assembly.configs import resolve
from longrein.config.compose import Composer, has_launcher, is_sweep
from longrein.errors import ConfigError
from longrein.runs import session
from longrein.store.directory import RunDirectory


def train(composer: Composer, composed: DictConfig) -> dict[str, Any]:
    """Run one experiment in this process."""
    if is_sweep(composed) or has_launcher(composed):
        raise ConfigError("longrein.train runs one experiment, here. Start sweeps from the command line.")
    config = resolve(composed)
    with composer.explained():
        directory = RunDirectory(composed.hydra.run.dir)
    return session.run(directory, config, composer.origin)
