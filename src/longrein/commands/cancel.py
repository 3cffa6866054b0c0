"""`longrein cancel`: stop the runs and studies under a directory."""

import shlex
from argparse import Namespace
from pathlib import Path

from longrein.status import cancelling, survey
from longrein.store import study_record


def main(options: Namespace) -> None:
    root = options.directory.expanduser().resolve()
    studies = study_record.find(root)
    statuses = cancelling.statuses_under(root) if studies else survey.survey(survey.find(root))
    cancelling.require_known(statuses)
    busy = [each for each in statuses if each.is_active]
    studies = [study for study in studies if study_record.is_live(study) or _holds_any(study, busy)]
    if busy and (owner := study_record.owner(root)):  # A study cannot go on without one of its runs.
        studies.append(owner)
    if not busy and not studies:
        print(f"Nothing is running or queued: {survey.tally(statuses) or 'there is no run yet'}.")
        return
    stopping = [f"the study in {study}" for study in studies]
    print(f"Stopping: {', '.join(filter(None, [*stopping, survey.tally(busy)]))}.", flush=True)
    cancelling.cancel_with_studies([each.directory for each in busy], studies)
    again = shlex.join(["longrein", "resume", str(options.directory)])
    left = cancelling.statuses_under(root) if studies else survey.survey([each.directory for each in statuses])
    print(f"Stopped: {survey.tally(left) or 'no run had begun'}. Continue with: {again}")


def _holds_any(study: Path, statuses: list[survey.RunStatus]) -> bool:
    """Whether one of the runs is under `study`. A study's lock may be invisible on another machine, unlike its runs."""
    return any(each.directory.path.is_relative_to(study) for each in statuses)
