"""Running again the runs whose code has changed, and keeping their old results aside."""

import logging
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from longrein.assembly.configs import amend
from longrein.assembly.stored import config_of
from longrein.config.overrides import is_for_launcher
from longrein.errors import ConfigError
from longrein.launch import choosing
from longrein.runs import resuming
from longrein.status import survey
from longrein.store import files, inputs, study_record
from longrein.store.directory import RunDirectory

log = logging.getLogger(__name__)

ASIDE = ".stale"  # No command looks into a folder whose name begins with a dot, unless it is given that folder.


def renew(root: Path, overrides: Sequence[str]) -> None:
    """Move aside each run that trained with code that has changed since, and create a new run with its config."""
    if study_record.find(root) or study_record.owner(root):
        raise ConfigError("--stale does not apply to a study, whose results chose its later trials. Start a new one.")
    launcher, found = choosing.from_record(root, overrides), survey.survey(survey.find(root))
    stale = [each for each in found if each.directory.has_begun() and each.is_stale()]
    for each in stale:
        if each.is_active:
            raise ConfigError(f"{each.directory.path} is {each.state} with the old code. First: longrein cancel {root}")
        if each.directory.record().get("forks"):
            raise ConfigError(f"{each.directory.path} is a fork. Move it away, and fork again from its renewed parent.")
        if len(survey.runs_under(each.directory.path)) > 1:
            raise ConfigError(f"{each.directory.path} holds other runs, which would be set aside too. Move them out.")
    runs = [RunDirectory.open(each.directory.path) for each in stale]
    _require_independent(runs)
    machine = {"remote": launcher.remote, "memory": launcher.memory_per_run()}
    configs = [amend(config_of(run), [], **machine) for run in runs]
    if changes := [item for item in overrides if not is_for_launcher(item)]:  # Check them before any run is moved.
        for run in (RunDirectory.open(each.directory.path) for each in found):
            resuming.require_same_experiment(run, amend(config_of(run), changes, **machine))
    for run, config in zip(runs, configs, strict=True):
        origin, aside = run.origin(), files.unused_name(run.path.parent / ASIDE / run.path.name)
        files.make_folder(aside.parent)
        with run.locked(), files.writing(aside):
            run.path.rename(aside)
        with run.locked():
            run.create(config, origin)
            if (aside / choosing.RECORD).exists():
                shutil.copy(aside / choosing.RECORD, run.path)
    folders = ", ".join(dict.fromkeys(str(run.path.parent / ASIDE) for run in runs))
    log.info(f"Set aside {len(runs)} of {len(found)} runs, in {folders}" if runs else "No run's code has changed.")


def _require_independent(runs: Sequence[RunDirectory]) -> None:
    renewed = {run.path for run in runs}
    for run in runs:
        if other := next((each.path for each in inputs.runs(run.config()).values() if each.path in renewed), None):
            first = shlex.join(["longrein", "resume", str(other), "--stale"])
            raise ConfigError(f"{run.path} reads {other}, which must be trained again before it. First: {first}")
