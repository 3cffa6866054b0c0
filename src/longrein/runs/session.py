"""Training one run: checking and locking its directory, and starting its processes."""

import logging
from pathlib import Path
from typing import Any

from longrein import processes
from longrein.core.settings import Config
from longrein.envs import instances
from longrein.errors import (
    ConfigError,
)
from longrein.runs import artifacts, console, hydra_job, resuming
from longrein.runs.ranks import Ranks, dismiss
from longrein.runs.stop_signals import StopSignals
from longrein.runs.training import work
from longrein.store import secrets
from longrein.store.directory import Origin, RunDirectory

log = logging.getLogger(__name__)


@instances.for_one_run()
def run(directory: RunDirectory, config: Config, origin: Origin | None = None) -> dict[str, Any]:
    """Train until the run finishes or reaches its pause, and return its summary. Raise if it is interrupted or fails.

    An `origin` without `hydra` means that the caller is a Hydra app, which sets up the job itself.
    """
    processes.require_as_many_ranks(config["processes"])
    artifacts.require_room(directory, config)
    if not directory.exists():
        directory.require_room()
        hydra_job.require_room(directory, origin.hydra if origin else None)
        resuming.rehearse(directory, config)
    with console.notices(), StopSignals() as stop, directory.locked():
        if directory.exists():
            directory.record()  # refuses a newer format
            if directory.has_begun():  # Until then there is nothing to lose, and a mistake may be corrected.
                resuming.require_same_experiment(directory, config)
            if directory.has_reached(config["steps"]):
                resuming.require_same_code(directory, config)
                summary = directory.summary()
                dismiss()
                log.info(f"This run is already finished. To extend it, raise steps above {summary['total_steps']:,}.")
                return console.announce(directory, summary)
            if directory.is_paused():
                directory.pause_at(None)
        elif (directory.path / "launcher.json").exists():
            raise ConfigError(f"{directory.path} holds a sweep. Choose another directory for a single run.")
        else:
            directory.create(config, origin or Origin.here((), ()))
        hydra = origin.hydra if origin else directory.record().get("hydra")
        if not processes.is_supervised():  # An existing cancel file was meant for an earlier process.
            directory.cancel_file.unlink(missing_ok=True)
        secrets.forget()
        try:
            return hydra_job.run(directory, config, hydra, lambda: _lead(directory, config, stop, hydra))
        finally:
            directory.cancel_file.unlink(missing_ok=True)


def _lead(directory: RunDirectory, config: Config, stop: StopSignals, hydra: dict[str, Any] | None) -> dict[str, Any]:
    def give_up(cause: str) -> None:
        log.error(cause)
        directory.mark("failed", cause)

    task = {"directory": str(directory.path), "config": config, "cwd": str(Path.cwd())}
    with (ranks := Ranks()).leading(task | {"variables": hydra["job"]["env_set"] if hydra else {}}, give_up):
        return console.announce(directory, work(directory, config, stop, ranks))
