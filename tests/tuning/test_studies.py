import random
import re
import shlex
import sys
from pathlib import Path

import optuna
import pytest
import yaml
from helpers import checked, cli, outcome, probe, small, start, train, wait_until

from longrein.config import catalog
from longrein.store.directory import RunDirectory
from longrein.store.study_record import StudyRecord, Trial
from longrein.tuning import halving

# An episode of Counter pays 1 + 2 + ... + length.
COUNTING = [*small("ppo", steps=4), *probe("Counter"), "env.num_envs=1", "buffer.length=4"]
GRID = ["hydra/sweeper=optuna", "hydra/sweeper/sampler=grid", "hydra.sweeper.test_seeds=0"]


def study(*overrides, code=0):
    result = cli("train", "-m", *overrides, "hydra.sweep.dir=study")
    assert result.code == code, result.err
    return result


def record():
    return StudyRecord.read(Path("study"))


def test_it_finds_the_best_trial_and_survives_a_failed_one():
    search = ["agent.lr=1e-3", "agent.epochs=1", "agent.gae_lambda=1", "env.kwargs.length=choice(1,2,9)"]
    faults = ["env.kwargs.fault=raise", "env.kwargs.at=9", *GRID[1:]]
    result = study("sweep=tune", *COUNTING, *search, *faults)
    assert {trial.params["env.kwargs.length"] for trial in record().trials} == {1, 2, 9}
    assert "failed" in result.out and "Best     env.kwargs.length=2 (3," in result.out
    assert yaml.safe_load(Path("study/optimization_results.yaml").read_text())["best_value"] == 3


def test_a_trial_is_the_mean_of_its_seeds_and_the_winner_is_tested_and_written():
    fixed = [*small("dqn", steps=40), *probe("Noise"), "exploration=soft_q", "reward_signal=[extrinsic,rnd]"]
    fixed += ["reward_signal.rnd.hidden=[4]", "+peak=choice(0.01,0.001)", "agent.lr=linear(${peak},0)"]
    result = study(*fixed, *GRID, "seed=3,5", "hydra.sweeper.test_seeds=2")
    for trial in record().trials:
        runs = [RunDirectory(f"study/{name}") for name in trial.runs]
        assert [run.config()["seed"] for run in runs] == [3, 5]
        assert trial.values == [pytest.approx(sum(run.summary()["eval_return"] for run in runs) / 2)]
    assert record().winner.values == max(trial.values for trial in record().trials)
    tested = [RunDirectory(f"study/{name}").config() for name in record().tests["winner"]]
    assert [config["seed"] for config in tested] == [6, 7] and "no untuned run" in result.err
    assert "on 2 fresh seeds" in result.out and "2 trials: 4 runs, 160 steps" in result.out
    _, _, *use = shlex.split(result.out.split("Use ")[1].splitlines()[0])
    again = train("again", *use, "seed=6")
    assert outcome(again) == outcome(RunDirectory(f"study/{record().tests['winner'][0]}"))


def test_any_metric_in_either_direction_and_the_report_of_a_study():
    objective = ["hydra.sweeper.metric=eval/length", "hydra.sweeper.direction=minimize", "hydra.sweeper.test_seeds=2"]
    result = study(*COUNTING, *GRID, "env.kwargs.length=range(2,4)", *objective)
    assert record().winner.params == {"env.kwargs.length": 2} and len(record().trials) == 3
    assert re.search(r"Untuned  eval/length 3\.000(?! \(95%)\b", result.out) and "Change   -1.000" in result.out
    report = cli("report", "study")
    assert report.code == 0 and "all 4 runs finished" in report.out and Path("study/report/study.pdf").exists()
    assert "winner" in report.out and "untuned" in report.out
    assert Path("study/report/study.csv").read_text().splitlines()[1].endswith("finished,2,2.0,")


def test_a_promoted_trial_ends_on_the_bits_of_one_that_never_paused():
    fixed = [*small("dqn", steps=120), *probe("Noise"), "eval.every=30", "agent.lr=linear(1e-2,0)"]
    halved = ["hydra.sweeper.rungs=2", "hydra.sweeper.reduction=2", "agent.target_every=2,3,5,8"]
    study(*fixed, *GRID, *halved)
    runs = [RunDirectory(f"study/{number}") for number in range(4)]
    assert sorted(run.summary()["steps"] for run in runs) == [30, 30, 60, 120]
    assert [trial.state for trial in record().ranked(0)][2:] == ["pruned"] * 2
    winner = record().winner
    assert runs[winner.number].log_file.read_text().count("Resuming") == 2
    assert outcome(runs[winner.number]) == outcome(train("alone", *fixed, *winner.overrides))
    assert "3 paused, 1 finished" in cli("status", "study").out


@pytest.mark.parametrize("seed", range(30))
def test_halving_picks_the_same_trials_in_whatever_order_results_arrive(seed):
    rng, quotas = random.Random(seed), [4, 2]
    scores = [[rng.randrange(6) for _ in range(3)] for _ in range(9)]
    state = StudyRecord({}, "", "maximize", [0], {}, {"rungs": [1, 2], "quotas": quotas})
    while True:
        for trial, goes_on in list(halving.decisions(state, 9 - len(state.trials))):
            trial.state = "running" if goes_on else "pruned"
        running = [trial for trial in state.trials if trial.state == "running"]
        if len(state.trials) < 9 and (not running or rng.random() < 0.5):
            state.trials.append(Trial(len(state.trials), 0, {}, []))
        elif running:
            trial = rng.choice(running)
            trial.values.append(scores[trial.number][len(trial.values)])
            trial.state = "paused" if len(trial.values) < 3 else "finished"
        elif not list(halving.decisions(state, 0)):
            break
    left = range(9)
    for rung, quota in enumerate(quotas):
        left = sorted(sorted(left, key=lambda number: -scores[number][rung])[:quota])
    assert {trial.number for trial in state.trials if trial.state != "pruned"} == set(left)


def test_a_free_slot_gets_the_next_trial_while_another_crawls_and_a_cancelled_study_goes_on():
    Path("open").touch()
    gates = f"logger.until=choice({Path('go').resolve()},{Path('open').resolve()},{Path().resolve()})"
    slow = [*small("dqn", steps=400), *probe("Counter"), "logger._target_=probes.Brake", gates, "log.every=2"]
    slow += ["buffer.train_every=100", "eval.every=0"]
    launch = ["launcher=local", "launcher.parallelism=2", "hydra.sweeper.sampler.seed=1", "hydra.sweep.dir=study"]
    submitter = start("train", "-m", *slow, *GRID, *launch, log="log")
    try:
        wait_until(lambda: Path("study/study.json").exists() and len(record().ranked(0)) == 2)
        assert [trial.state for trial in record().trials].index("running") < 2
        assert cli("cancel", "study").code == 0
        submitter.join(60)
    finally:
        submitter.kill()
    assert submitter.exitcode == 143 and "longrein resume" in Path("log").read_text()
    Path("go").touch()
    assert cli("resume", "study", "launcher=null").code == 0
    assert [trial.state for trial in record().trials] == ["finished"] * 3


def test_more_trials_are_new_ones_and_another_study_is_refused():
    command = [*COUNTING, "hydra/sweeper=optuna", "hydra.sweeper.test_seeds=0", "hydra.sweeper.sampler.seed=0"]
    command += ["hydra.sweeper.storage=sqlite:///all.db", "hydra.sweeper.study_name=mine"]
    study(*command, "agent.lr=interval(0.001,0.01)", "hydra.sweeper.n_trials=1")
    assert cli("resume", "study", "hydra.sweeper.n_trials=2").code == 0
    stored = optuna.load_study(study_name="mine", storage="sqlite:///all.db").trials
    assert [trial.value for trial in stored] == [6, 6] and stored[0].params != stored[1].params
    assert "different study" in study(*command, "agent.lr=interval(0.001,0.02)", code=2).err
    assert "different experiment" in study(*command, "agent.lr=interval(0.001,0.01)", "agent.clip=0.1", code=2).err
    assert "compared at steps=4" in cli("resume", "study", "steps=8").err
    assert "holds a study" in study(*COUNTING, "seed=0,1", code=2).err


def test_a_failure_or_an_unknown_metric_stops_the_study_until_it_is_put_right():
    faults = ["env.kwargs.fault=raise", "env.kwargs.at=choice(2,99)", "hydra.sweeper.metric=eval/retrun"]
    result = cli("train", "-m", *COUNTING, *GRID, *faults, "hydra.sweeper.max_failure_rate=1", "hydra.sweep.dir=study")
    assert result.code == 2 and "eval/return" in result.err
    assert cli("resume", "study", "hydra.sweeper.metric=eval/return").code == 0 and record().winner.values == [6]
    strict = cli("train", "-m", *COUNTING, *GRID, *faults[:2], "hydra.sweep.dir=strict")
    assert strict.code == 1 and "the motor burnt out" in strict.err


def test_a_refused_point_is_reported_and_not_lost():
    assert "agent.epochs=0" in study(*COUNTING, *GRID, "agent.epochs=0,1", code=1).err
    assert cli("resume", "study", "hydra.sweeper.max_failure_rate=1").code == 0
    assert {trial.params["agent.epochs"]: trial.state for trial in record().trials} == {0: "failed", 1: "finished"}


def own_space(config, trial):
    trial.suggest_float("agent.clip", 0.1, 0.1)


@pytest.mark.parametrize("sampler", ["tpe", "random", "cmaes", "nsgaii"])
def test_the_plugins_keys_work(sampler, monkeypatch):
    monkeypatch.setitem(sys.modules, "spaces", sys.modules[__name__])
    old = "hydra.sweeper.search_space={agent.epochs:{type:int,low:3,high:3}}"
    keys = [f"hydra/sweeper/sampler={sampler}", old, "hydra.sweeper.custom_search_space=spaces.own_space"]
    out = study(*COUNTING[:4], "hydra/sweeper=optuna", *keys, "hydra.sweeper.direction=[minimize]", "--dry-run").out
    assert "agent.epochs=3 agent.clip=0.1" in out and not Path("study").exists()


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ("agent.lrr=interval(0.1,1)", "Did you mean agent.lr"),
        ("seed=interval(0,9)", "list them"),
        ("agent.lr=tag(log,interval(0,1))", "cannot be searched"),
        ("eval.episodes=0", "at least 1"),
        ("hydra.sweeper.rungs=2 steps=20000 eval.every=15000", "too seldom"),
        ("hydra.sweeper.rungs=1 steps=100,200", "cannot search steps"),
        ("hydra.sweeper.rungs=1 agent=ppo,dqn", "give steps and eval.every"),
        ("eval.stop_at=400", "would stop no trial"),
        ("hydra.sweeper.direction=up", "maximize"),
        ("hydra/sweeper/sampler=grid", "cannot search an interval"),
        ("hydra.sweeper.sampler.consider_prior=false", "consider_prior"),
        ("launcher=local launcher.wait=false", "launcher.wait"),
    ],
)
def test_a_faulty_study_is_refused_before_anything_is_written(overrides, words):
    assert words in study("sweep=tune", *overrides.split(), code=2).err and not Path("study").exists()


@pytest.mark.parametrize("agent", catalog.options("agent"))
def test_each_agent_has_a_space_whose_every_end_is_valid(agent, setting):
    space = catalog.read("agent", agent)["preset"]["search"]
    ends = {key: span.rstrip(")").rpartition("(")[2].split(", ") for key, span in space.items()}
    for end in (0, -1):
        assert checked([*setting(agent), *(f"{key}={values[end]}" for key, values in ends.items())])
