"""`longrein fork`: go on from a run's checkpoint in a new directory, with changed settings."""

from argparse import Namespace

from longrein import processes
from longrein.assembly.configs import amend
from longrein.assembly.stored import config_of
from longrein.commands import resume
from longrein.config.overrides import is_for_launcher, key_of
from longrein.errors import ConfigError
from longrein.launch import choosing
from longrein.runs import forking
from longrein.store.directory import RunDirectory


def main(options: Namespace) -> None:
    processes.refuse_ranks("a fork")
    parent, child = RunDirectory.open(options.run), RunDirectory(options.out)
    changes = [item for item in options.overrides if not is_for_launcher(item)]
    launcher = choosing.from_record(child.path, options.overrides)
    machine = {"remote": launcher.remote, "memory": launcher.memory_per_run()}
    stored, keys = config_of(parent), [*map(key_of, changes)]
    for key in keys:
        if forking.is_an_own_key(stored, key) or key.startswith("groups."):
            raise ConfigError(f"{key} has no effect in a fork. Change the settings that were made from it.")
    forking.require_changeable(stored, keys)
    forking.fork(parent, child, amend(stored, changes, typed=keys, **machine), changes)
    resume.resume_runs(child.path, [item for item in options.overrides if is_for_launcher(item)])
