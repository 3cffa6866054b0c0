"""The check that all of a study's runs ran the same user code, without which they could not be compared."""

from collections.abc import Sequence
from pathlib import Path

from longrein.errors import LongreinError
from longrein.store.directory import RunDirectory
from longrein.store.study_record import StudyRecord


class Witness:
    """Remembers the digest of each of the user's modules, from the first run that used it and gave a result."""

    def __init__(self, root: Path, record: StudyRecord) -> None:
        self._first: dict[str, tuple[str, Path]] = {}
        for run in (RunDirectory(root / name) for trial in record.trials if trial.values for name in trial.runs):
            if run.exists():
                self._changed(run)

    def require_same(self, runs: Sequence[RunDirectory]) -> None:
        for run in runs:
            if name := self._changed(run):
                raise LongreinError(
                    f"{name} was edited between {self._first[name][1]} and {run.path}, so the study cannot compare "
                    f"them. Start a new study. Or undo the edit, delete the runs that were made with it, and resume."
                )

    def _changed(self, run: RunDirectory) -> str | None:
        """Note the run's modules, and return the name of one that was different before."""
        code = run.record().get("code", {})
        changed = [name for name in code if self._first.setdefault(name, (code[name], run.path))[0] != code[name]]
        return next(iter(changed), None)
