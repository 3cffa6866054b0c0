"""A stored study opens and goes on. tests/fixtures/README.md says how it was made."""

import json
import shutil
from pathlib import Path

from helpers import cli, small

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


def test_an_earlier_study_keeps_wide_action_bounds_that_a_new_one_must_confirm(monkeypatch):
    search = ["hydra/sweeper=optuna", "agent.lr=interval(0.001,0.01)", "hydra.sweeper.test_seeds=0"]
    command = [*small("ppo", steps=20), "env=gym", "env.id=untuned:Blind", "env.kwargs.bound=100", *search]
    with monkeypatch.context() as earlier:
        earlier.setattr("longrein.assembly.env_check._WIDE", 1000)
        assert cli("train", "-m", *command, "hydra.sweeper.n_trials=1", "hydra.sweep.dir=study").code == 0
    record = json.loads(Path("study/study.json").read_text())
    del record["command"]["root"]
    Path("study/study.json").write_text(json.dumps(record))
    result = cli("resume", "study", "hydra.sweeper.n_trials=2")
    assert result.code == 0, result.err
    assert RunDirectory("study/1").config()["env"]["action_limit"] == "bounds"


def test_a_stored_study_goes_on_with_the_sampler_that_it_knew_by_another_name():
    shutil.copytree(Path(__file__).parents[1] / "fixtures/format_2/study", "study")
    record = json.loads(Path("study/study.json").read_text())
    keys = ["hydra.sweeper.sampler.n_ehvi_candidates=5", "hydra.sweeper.sampler.consider_prior=true"]
    record["command"]["overrides"] += ["hydra/sweeper/sampler=motpe", *keys]
    Path("study/study.json").write_text(json.dumps(record))
    result = cli("resume", "study", "hydra.sweeper.n_trials=3")
    assert result.code == 0, result.err
    assert "hydra.sweeper.sampler.n_ei_candidates=5" in StudyRecord.read(Path("study")).command["overrides"]
