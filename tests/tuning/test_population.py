import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import cli, outcome, probe, small, start, wait_until
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from longrein.store.directory import RunDirectory
from longrein.store.study_record import StudyRecord
from longrein.tuning import population

STUDY = [
    *("train", "-m", *small("a2c", steps=120), *probe("Cue"), "eval.every=40", "eval.episodes=4", "log.every=40"),
    *("hydra/sweeper=optuna", "hydra/sweeper/sampler=random", "hydra.sweeper.n_trials=4", "hydra.sweeper.test_seeds=1"),
    *(
        "hydra.sweeper.generations=3",
        "hydra.sweeper.sampler.seed=0",
        "+rate=tag(log,interval(1e-3,0.1))",
        "agent.lr=${rate}",
    ),
    *("hydra.sweeper.metric=agent/entropy", "hydra.sweeper.direction=minimize"),
]
pytestmark = pytest.mark.xdist_group("population")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    root = tmp_path_factory.mktemp("population")
    result = cli(*STUDY, f"hydra.sweep.dir={root}")
    assert result.code == 0, result.err
    return root, StudyRecord.read(root), result.out


def story(record):
    return [(trial.parent, trial.params, trial.values, trial.state) for trial in record.trials]


def test_the_worst_trial_goes_on_as_a_changed_fork_of_the_best(study):
    root, record, out = study
    assert [trial.first_step for trial in record.trials] == [0, 0, 0, 0, 40, 80]
    for generation, child in enumerate(record.trials[4:]):
        rivals = [trial for trial in record.trials[: child.number] if len(trial.values) > generation]
        best, *_, worst = sorted(rivals, key=lambda trial: trial.values[generation])
        assert child.parent == best.number and child.params != best.params
        assert (worst.state, len(worst.values)) == ("pruned", generation + 1)
        run, parent = (RunDirectory(root / trial.runs[0]) for trial in (child, best))
        assert outcome(run)[1][: generation + 1] == outcome(parent)[1][: generation + 1]
        assert run.rows()[generation + 1]["agent/lr"] == pytest.approx(child.params["+rate"])
    assert "6 runs, 480 steps" in out  # as many as four whole runs take


def test_the_winners_schedule_is_written_and_tested_on_a_fresh_seed(study):
    root, record, _ = study
    schedule = yaml.safe_load((root / "schedule.yaml").read_text())
    rates = {stage["from_step"]: float(stage["settings"][0].partition("=")[2]) for stage in schedule}
    test = RunDirectory(root / record.tests["winner"][0])
    assert len(rates) > 1 and test.config()["seed"] == 1 and test.is_finished()
    expected = [rates[max(start for start in rates if start < step)] for step in (40, 80, 120)]
    assert [row["agent/lr"] for row in test.rows()] == pytest.approx(expected)
    assert cli("report", root, "--out", "figures").code == 0


@pytest.mark.slow
def test_the_script_trains_with_that_schedule(study):
    root, record, out = study
    command = shlex.split(out.split("Use ")[1].splitlines()[0].replace(" SEED", " 1"))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(command, env=os.environ | {"PATH": path}, check=True, capture_output=True)
    assert outcome(RunDirectory("winner/1")) == outcome(RunDirectory(root / record.tests["winner"][0]))


@pytest.mark.slow
def test_a_killed_study_on_local_processes_makes_the_same_choices(study):
    process = start(
        *STUDY, "launcher=local", "launcher.parallelism=2", "hydra.sweeper.test_seeds=0", "hydra.sweep.dir=study"
    )
    try:
        wait_until(lambda: Path("study/4/run.json").exists(), 300)
    finally:
        process.kill()
    process.join()
    wait_until(lambda: "running" not in cli("status", "study").out)
    assert cli("resume", "study", "launcher=null").code == 0
    assert story(StudyRecord.read(Path("study"))) == story(study[1])


@pytest.mark.parametrize(
    ("overrides", "said"),
    [("agent.hidden=choice([4],[8])", "agent.hidden cannot change"), ("hydra.sweeper.rungs=1", "neither rungs")],
)
def test_what_a_population_cannot_do_is_refused(overrides, said):
    assert said in cli(*STUDY, overrides, "hydra.sweep.dir=study").err and not Path("study").exists()


def test_values_that_a_fork_cannot_take_are_drawn_again():
    signal = [
        "reward_signal=[extrinsic,count]",
        "reward_signal.count.strength=choice(0,0.5)",
        "hydra.sweeper.test_seeds=0",
    ]
    assert (result := cli(*STUDY, *signal, "hydra.sweep.dir=study")).code == 0, result.err
    trials, key = StudyRecord.read(Path("study")).trials, "reward_signal.count.strength"
    assert [child.params[key] for child in trials[4:]] == [trials[child.parent].params[key] for child in trials[4:]]


@pytest.mark.parametrize(
    ("span", "value"),
    [
        (FloatDistribution(1e-4, 1e-2, log=True), 9e-3),
        (FloatDistribution(0.9, 1.0), 0.99),
        (FloatDistribution(0, 1, step=0.25), 0.5),
        (IntDistribution(1, 4), 1),
        (CategoricalDistribution(["a", "b", "c"]), "b"),
    ],
)
def test_a_changed_value_stays_in_its_range(span, value):
    rng = np.random.default_rng(0)
    values = {population._changed(value, span, rng) for _ in range(200)}
    assert len(values) > 2 and all(span._contains(span.to_internal_repr(each)) for each in values)
