"""A study that is cancelled, killed, moved or resumed from outside, and the files that it leaves."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from helpers import checked, cli, contents, probe, small, train, wait_until
from optuna.storages import RDBStorage

from longrein.loggers import Logger
from longrein.store import study_record
from longrein.store.directory import RunDirectory
from longrein.store.study_record import StudyRecord

# An episode of Counter pays 1 + 2 + ... + length.
COUNTING = [*small("ppo", steps=4), *probe("Counter"), "env.num_envs=1", "buffer.length=4"]
GRID = ["hydra/sweeper=optuna", "hydra/sweeper/sampler=grid", "hydra.sweeper.test_seeds=0"]
TWO = [*COUNTING, *GRID, "env.kwargs.length=1,2"]
FIRST_OF_TWO = [*TWO, "hydra.sweeper.n_trials=1"]  # which is length=2
SECOND = "hydra.sweeper.n_trials=2"


@pytest.fixture(autouse=True)
def _importable(monkeypatch):
    """This file is the user's module `mine`, and folders that a test adds to the path are forgotten."""
    monkeypatch.setitem(sys.modules, "mine", sys.modules[__name__])
    monkeypatch.setattr(sys, "path", list(sys.path))


def study(*overrides, at="study", code=0):
    result = cli("train", "-m", *overrides, f"hydra.sweep.dir={at}")
    assert result.code == code, result.err
    return result


def resume(*arguments, code=0):
    result = cli("resume", *arguments)
    assert result.code == code, result.err
    return result


def record(at="study"):
    return StudyRecord.read(Path(at))


def states(at="study"):
    return [trial.state for trial in record(at).trials]


CANCELS = []


def cancel_once(target, heard):
    """Start `longrein cancel`, and return when it has got as far as the file `heard`, or has ended."""
    if not CANCELS:
        command = [sys.executable, "-m", "longrein", "cancel", target]
        CANCELS.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        wait_until(lambda: heard.exists() or CANCELS[0].poll() is not None)


class Canceller(Logger):
    """Cancels `target` when the run in `during` has made its last evaluation."""

    def __init__(self, run, *, target: str, during: str):
        super().__init__(run)
        self.target, self.during = target, RunDirectory(during)

    def log(self, row):
        if "eval/return" in row and self.during.is_live():
            cancel_once(self.target, self.during.cancel_file)


def cancel_between_trials(config, trial):
    if trial.number == 1:
        cancel_once("runs", Path("runs/study", study_record.CANCEL))


def canceller(target, during):
    return ["logger._target_=mine.Canceller", f"logger.target={target}", f"logger.during=runs/study/{during}"]


@pytest.mark.parametrize(
    ("when", "never_begun"),
    [
        (canceller("runs/study", "0"), "1"),
        (canceller("runs/study/0", "0"), "1"),
        (["hydra.sweeper.custom_search_space=mine.cancel_between_trials"], "1"),
        ([*canceller("runs", "test/trial_0/0"), "hydra.sweeper.test_seeds=1"], "test/untuned/0"),
    ],
)
def test_a_cancel_stops_the_study_whenever_it_comes_and_not_its_resume(when, never_begun):
    CANCELS.clear()
    assert "longrein resume" in study(*TWO, *when, at="runs/study", code=143).err
    assert "Stopped" in CANCELS[0].communicate(timeout=60)[0] and CANCELS[0].returncode == 0
    assert not RunDirectory(f"runs/study/{never_begun}").has_begun() and not list(Path().rglob("*.cancel"))
    for stale in (study_record.CANCEL, "0/.cancel"):  # as from a cancel that was itself killed
        Path("runs/study", stale).touch()
    resume("runs/study")
    assert states("runs/study") == ["finished"] * 2 and RunDirectory(f"runs/study/{never_begun}").is_finished()


def test_a_stale_cancel_does_not_stop_the_resume_of_a_run():
    run = train("run", *COUNTING)
    run.cancel_file.touch()
    resume("run", "steps=12")
    assert run.summary()["steps"] == 12


def test_resuming_around_or_inside_a_study_follows_the_study():
    study(*TWO, "steps=8", "eval.every=4", "hydra.sweeper.rungs=1", "hydra.sweeper.test_seeds=1", at="runs/a/study")
    others = [train(path, *COUNTING) for path in ("runs/plain", "runs/a/plain")]
    for run in others:
        run.mark("interrupted")
    before = contents("runs")
    for place in ("runs", "runs/a/study", "runs/a/study/1", "runs/a/study/test"):
        assert "study" in resume(place, "steps=12", code=2).err
    assert "part of the study" in cli("train", *COUNTING, "steps=12", "hydra.run.dir=runs/a/study/0").err
    assert contents("runs") == before
    resume("runs")
    assert "part of the study" in resume("runs/a/study/1").err
    assert all(run.is_finished() for run in others) and states("runs/a/study") == ["finished", "pruned"]
    assert [RunDirectory(f"runs/a/study/{number}").summary()["steps"] for number in (0, 1)] == [8, 4]


def test_resuming_a_folder_lets_a_study_in_it_draw_more_trials_but_not_take_more_steps():
    study(*FIRST_OF_TWO, at="runs/study")
    before = contents("runs")
    assert "compared at steps=4" in resume("runs", "steps=8", code=2).err and contents("runs") == before
    resume("runs", SECOND)
    assert states("runs/study") == ["finished"] * 2


def killed_in_a_draw(config, trial):
    """Ends the process's work once, before or after the last value of trial 2, as the file `kill` says."""

    def perhaps(moment):
        if trial.number == 2 and Path("kill").exists() and Path("kill").read_text() == moment:
            Path("kill").unlink()
            raise SystemExit(137)

    perhaps("before")
    if "Grid" not in config.hydra.sweeper.sampler._target_:
        trial.suggest_float("agent.clip", 0.1, 0.3)
    perhaps("after")


@pytest.mark.parametrize(
    ("sampler", "moment", "settings"),
    [
        ("grid", "after", []),
        ("random", "before", ["hydra.sweeper.storage=sqlite:///all.db"]),
        ("tpe", "before", ["hydra.sweeper.sampler.n_startup_trials=1"]),
    ],
)
def test_a_kill_between_drawing_a_trial_and_recording_it_changes_no_trial(sampler, moment, settings):
    command = [*COUNTING, *GRID, f"hydra/sweeper/sampler={sampler}", "env.kwargs.length=range(1,4)", *settings]
    command += ["hydra.sweeper.sampler.seed=3", "hydra.sweeper.n_trials=4"]
    command += ["hydra.sweeper.custom_search_space=mine.killed_in_a_draw"]
    study(*command, at="whole")
    Path("kill").write_text(moment)
    study(*command, code=137)
    assert len(record().trials) == 2
    resume("study")
    assert record().trials == record("whole").trials and len(record().trials) == 4


@pytest.mark.parametrize("name", ["a${b}", "a\\${b} 'c', [d]=%s", "a${b"])
def test_a_study_resumes_whatever_its_path_holds(name):
    study(*FIRST_OF_TWO)
    Path("study").rename(name)
    resume(name, SECOND)
    assert states(name) == ["finished"] * 2 and [path.name for path in Path().iterdir()] == [name]


def test_a_study_starts_and_resumes_in_a_working_directory_that_looks_like_an_interpolation(monkeypatch):
    Path("${b}/conf").mkdir(parents=True)
    monkeypatch.chdir("${b}")
    study(*FIRST_OF_TWO, "-cd", "conf")
    resume("study", SECOND)
    assert states() == ["finished"] * 2


def clone_with_an_env(module):
    Path("clone/conf/env").mkdir(parents=True)
    Path(f"clone/{module}.py").write_text("from probes import Counter\n\nclass Mine(Counter): ...\n")
    Path("clone/conf/env/mine.yaml").write_text(f"defaults: [gym, _self_]\nid: {module}:Mine\n")
    return [*(item for item in FIRST_OF_TWO if not item.startswith(("env=", "env.id="))), "env=mine", "-cd", "conf"]


@pytest.mark.parametrize(
    ("module", "at", "called_in"), [("inside", "runs/study", "."), ("beside", "../study", "moved")]
)
def test_a_study_resumes_when_its_clone_has_moved(module, at, called_in, tmp_path, monkeypatch):
    command = clone_with_an_env(module)
    monkeypatch.chdir("clone")
    study(*command, "hydra.sweeper.storage=sqlite:///all.db", at=at)
    (tmp_path / "clone").rename(tmp_path / "moved")
    del sys.modules[module]
    monkeypatch.chdir(tmp_path / called_in)
    resume(root := tmp_path / "moved" / at, SECOND)
    assert [trial.values for trial in record(root).trials] == [[3], [1]]


def test_a_study_does_not_compare_runs_of_different_code(monkeypatch):
    command = clone_with_an_env("edited")
    monkeypatch.chdir("clone")
    study(*command)
    Path("edited.py").write_text("from probes import Counter\n\nclass Mine(Counter):\n    pays = 'more'\n")
    del sys.modules["edited"]
    result = cli("resume", "study", SECOND)
    assert result.code and "edited.py" in result.err and len(record().ranked(0)) == 1


def preset_of(result):
    """The config that the command after `Use` trains with."""
    _, _, *use = shlex.split(result.out.split("Use ")[1].splitlines()[0])
    shown = cli("train", *use, "--cfg", "job")
    assert shown.code == 0, shown.err
    return yaml.safe_load(shown.out)


def test_tuning_has_the_horizon_of_training():
    for agent in ("ppo", "dqn"):
        steps = checked([f"agent={agent}"])["steps"]
        assert f"trials of {steps:,} steps" in study("sweep=tune", f"agent={agent}", "--dry-run").out


@pytest.mark.parametrize(
    ("settings", "in_the_search", "in_the_preset"),
    [([], 0, 10_000), (["hydra.sweeper.rungs=1", "hydra.sweeper.reduction=2"], 4, 10_000), (["eval.every=4"], 4, 4)],
)
def test_the_winners_preset_leaves_out_what_only_served_the_search(settings, in_the_search, in_the_preset):
    command = [item for item in FIRST_OF_TWO if not item.startswith("eval.every")]
    config = preset_of(study("sweep=tune", *command, "hydra.sweeper.default_space=false", "steps=8", *settings))
    assert RunDirectory("study/0").config()["eval"]["every"] == in_the_search
    assert (config["eval"]["every"], config["steps"], config["env"]["kwargs"]) == (in_the_preset, 8, {"length": 2})


def test_a_winner_that_no_preset_can_describe_gets_none():
    Path("conf/env").mkdir(parents=True)
    Path("conf/env/mine.yaml").write_text("defaults: [gym, _self_]\nkwargs: {ending: truncated}\n")
    command = [item for item in FIRST_OF_TWO if item != "env=gym"]
    result = study(*command, "env=mine", "~env.kwargs.ending", "-cd", "conf")
    assert preset_of(result)["env"]["kwargs"] == {"length": 2} and not Path("study/conf").exists()


def test_a_study_that_began_when_tuning_took_20_000_steps_keeps_them():
    command = [item for item in FIRST_OF_TWO if not item.startswith(("steps", "eval.every"))]
    command += ["sweep=tune", "hydra.sweeper.default_space=false", "eval.every=4", "eval.stop_at=0"]
    study(*command, "steps=20000")
    stored = json.loads(Path("study/study.json").read_text())
    stored["command"]["overrides"].remove("steps=20000")
    del stored["command"]["root"], stored["default_steps"], stored["earlier_defaults"]
    Path("study/study.json").write_text(json.dumps(stored))
    resume("study")
    assert preset_of(resume("study", SECOND))["steps"] == RunDirectory("study/1").config()["steps"] == 20_000


SECRET = "s3cr,et"


def assert_secret(*results):
    written = [content for path, content in contents(".").items()]
    assert not any(SECRET.encode() in content for content in written)
    assert not any(SECRET in result.out + result.err for result in results)


@pytest.fixture
def database(monkeypatch):
    """Stands in for a server that wants the password."""

    def connect(url):
        if url != f"postgresql://me:{SECRET}@127.0.0.1/db":
            raise RuntimeError(f"No access to {url}")
        return RDBStorage("sqlite:///server.db")

    monkeypatch.setattr("longrein.tuning.proposing.RDBStorage", connect)


def test_a_typed_password_is_not_stored_and_must_be_given_again(database):
    url = f"hydra.sweeper.storage=postgresql://me:{SECRET}@127.0.0.1/db"
    results = [study(*FIRST_OF_TWO, url), resume("study", code=2), resume("study", f"{url}2", code=2)]
    assert "Give it again" in results[1].err and "No access to postgresql://me:***@" in results[2].err
    assert_secret(*results, resume("study", url, SECOND))
    assert states() == ["finished"] * 2


def test_a_password_in_a_variable_is_read_again(database, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", SECRET)
    first = study(*FIRST_OF_TWO, "hydra.sweeper.storage=postgresql://me:${oc.env:DB_PASSWORD}@127.0.0.1/db")
    assert_secret(first, resume("study", SECOND))
    monkeypatch.delenv("DB_PASSWORD")
    assert states() == ["finished"] * 2 and "DB_PASSWORD" in resume("study", code=2).err


@pytest.mark.parametrize("url", [f"sqlite://me:{SECRET}@/all.db", f"sqlite://me:{SECRET}", f"me:{SECRET}@db"])
def test_the_refusal_of_a_faulty_url_shows_no_password(url):
    assert_secret(study(*FIRST_OF_TWO, f"hydra.sweeper.storage={url}", code=2))


def test_a_study_replaces_its_own_results_but_no_file_of_the_users():
    Path("study/conf/tuned").mkdir(parents=True)
    mine = [Path("study", name) for name in ("optimization_results.yaml", "conf/tuned/winner.yaml", "optuna.log")]
    for path in mine:
        path.write_text("mine: 1")
    command = [*FIRST_OF_TWO, "hydra.sweeper.direction=minimize"]
    assert "optuna.log was not written by this study" in study(*command, code=2).err
    assert mine[-1].read_text() == "mine: 1"
    mine.pop().unlink()
    assert "tuned=winner_2" in study(*command).out
    mine.append(Path("study/conf/tuned/winner_2.yaml"))
    mine[-1].write_text("mine: 1")
    with Path("study/optuna.log").open("a") as journal:
        journal.write('{"op_code":4,"cut off')
    assert preset_of(resume("study", SECOND))["env"]["kwargs"] == {"length": 1}
    assert [path.read_text() for path in mine] == ["mine: 1"] * 3
    assert yaml.safe_load(Path("study/optimization_results_2.yaml").read_text())["best_value"] == 1
    Path("study/optuna.log").unlink()
    assert "lacks the trials" in resume("study", code=2).err


def test_a_new_study_in_the_place_of_a_deleted_one_does_not_inherit_its_trials():
    for _ in range(2):
        shutil.rmtree("study", ignore_errors=True)
        study(*FIRST_OF_TWO, "hydra.sweeper.storage=sqlite:///all.db")
        assert [trial.ticket for trial in record().trials] == [0]
