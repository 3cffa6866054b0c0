"""`longrein resume`: continue a run, a sweep, a study, or all of them under a directory."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

from longrein.assembly.configs import amend
from longrein.assembly.stored import config_of
from longrein.config.overrides import is_for_launcher, key_of
from longrein.envs import instances
from longrein.errors import ConfigError, Interrupted, LongreinError
from longrein.launch import choosing, stale, supervisor, sweep
from longrein.launch.base import Launcher
from longrein.runs import console, session
from longrein.store import study_record
from longrein.store.directory import RunDirectory
from longrein.tuning import studies


def main(options: Namespace) -> None:
    directory, overrides = RunDirectory(options.directory), options.overrides
    path = directory.path
    if options.stale:
        with console.notices():
            stale.renew(path, overrides)
    if os.environ.pop(supervisor.LAUNCHED, None):  # A launcher has started this process to work on this one run.
        _train(directory, overrides)
    elif study_record.is_study(path):
        studies().resume(path, overrides)
    elif path.is_dir() and (owner := study_record.owner(path)):
        print(f"{path} is a part of the study in {owner}, which decides how far each run goes.", file=sys.stderr)
        studies().resume(owner, overrides)
    elif found := study_record.find(path):
        _resume_each(path, found, overrides)
    else:
        resume_runs(path, overrides)


def resume_runs(path: Path, overrides: Sequence[str]) -> None:
    """Resume a run, or all the runs in a folder. They must not belong to a study."""
    directory = RunDirectory(path)
    if directory.exists() and type(choosing.from_record(path, overrides)) is Launcher:
        if not directory.is_live():  # A cancel that was meant for an earlier launch does not hold for this one.
            directory.cancel_file.unlink(missing_ok=True)
        _train(directory, overrides)
    elif found := study_record.find(path):
        raise ConfigError(f"The run in {path} holds the study {found[0]}. Move that out, or add launcher=null.")
    else:
        sweep.resume(path, overrides)


def _resume_each(root: Path, found: Sequence[Path], overrides: Sequence[str]) -> None:
    """Resume the runs and sweeps under `root`, and then the studies. One that fails does not stop the others."""
    if overrides:
        for study in found:
            try:
                studies().check(study, overrides)
            except ConfigError as error:
                message = f"The study in {study} cannot go on like this: {error}\nNothing was changed."
                raise ConfigError(message) from error
    of_runs = [item for item in overrides if not key_of(item).startswith("hydra.sweeper")]
    failed = []
    for path in [*_apart_from_studies(root, found), *found]:
        try:
            if path in found:
                studies().resume(path, overrides)
            else:
                resume_runs(path, of_runs)
        except Interrupted:
            raise
        except LongreinError as error:
            print(error, file=sys.stderr)
            failed.append(str(path))
    if failed:
        raise LongreinError(f"These did not finish: {', '.join(failed)}")


def _apart_from_studies(folder: Path, found: Sequence[Path]) -> Iterator[Path]:
    """Yield the topmost folders that hold runs, but no run of a study."""
    if not any(study.is_relative_to(folder) for study in found):
        if any(folder.rglob("run.json")) and not study_record.owner(folder):
            yield folder
        return
    if RunDirectory(folder).exists():
        yield folder
    for child in sorted(folder.iterdir()):
        if child.is_dir() and not child.name.startswith("."):
            if not child.is_symlink():
                yield from _apart_from_studies(child, found)
            elif RunDirectory(child).exists() and not study_record.owner(child.resolve()):
                yield child.resolve()


@instances.for_one_run()
def _train(directory: RunDirectory, overrides: Sequence[str]) -> None:
    changes = [item for item in overrides if not is_for_launcher(item)]
    session.run(directory, amend(config_of(RunDirectory.open(directory.path)), changes))
