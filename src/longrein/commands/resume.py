"""`longrein resume`."""

from argparse import Namespace

from longrein.assembly.configs import amend
from longrein.assembly.stored import config_of
from longrein.config.overrides import key_of
from longrein.launch import choosing, sweep
from longrein.launch.base import Launcher
from longrein.runs import session
from longrein.store import study_record
from longrein.store.directory import RunDirectory
from longrein.tuning import studies


def main(options: Namespace) -> None:
    directory, overrides = RunDirectory(options.directory), options.overrides
    settings = [item for item in overrides if key_of(item).startswith("launcher")]
    if (directory.path / study_record.NAME).exists():
        studies().resume(directory.path, overrides)
    elif directory.exists() and type(choosing.from_record(directory.path, settings)) is Launcher:
        config = config_of(RunDirectory.open(directory.path))
        session.run(directory, amend(config, [item for item in overrides if item not in settings]))
    else:
        sweep.resume(directory.path, overrides)
