"""A stored study opens and goes on. tests/fixtures/README.md says how it was made."""

import shutil
from pathlib import Path

from helpers import cli

from longrein.store.directory import RunDirectory
from longrein.store.study_record import StudyRecord


def test_a_stored_study_reports_and_takes_another_trial():
    shutil.copytree(Path(__file__).parents[1] / "fixtures/format_2/study", "study")
    before = StudyRecord.read(Path("study"))
    assert "winner" in cli("report", "study").out
    result = cli("resume", "study", "hydra.sweeper.n_trials=3")
    assert result.code == 0, result.err
    after = StudyRecord.read(Path("study"))
    assert after.trials[:2] == before.trials and after.trials[2].state == "finished"
    assert cli("resume", "study", "hydra.sweeper.n_trials=4").code == 0
    first, last = (RunDirectory(f"study/{number}").config()["agent"] for number in (0, 3))
    assert last | {"lr": 0} == first | {"lr": 0} and not last["normalize_observations"]
    assert "keeps the defaults that it began with" in result.out
