"""Success, `env.info`, and other ways to evaluate."""

import csv
from pathlib import Path

import pytest
from helpers import cli, probe, small, train, world

import longrein
from longrein.sources.tally import Tally
from longrein.store.directory import RunDirectory

WALK = [*small("dqn"), *world("Walk", row=1)]


@pytest.mark.parametrize(("rule", "value"), [("last", 3), ("sum", 6), ("mean", 2), ("max", 3)])
def test_a_key_is_folded_over_the_episodes_own_steps(rule, value):
    row = train("run", *WALK, f"env.info.speed={rule}", "env.workers=0").rows()[-1]
    assert (row["episode/speed"], row["eval/speed"], row["episode/success"], row["eval/success"]) == (
        value,
        value,
        1,
        1,
    )


def test_success_is_counted_once_an_episode_also_where_only_a_success_reports_it():
    tally = Tally({}, 2)
    for infos in ([{"success": True}, {}], [{"success": False}, {}]):
        tally.add(infos)
    assert tally.take([0, 1])["success"].tolist() == [0, 0]
    tally.add([{}, {"is_success": True}])
    assert [tally.take([0, 1])["success"].tolist() for _ in range(2)] == [[0, 1], [0, 0]]
    assert train("run", *WALK, "env.kwargs.row=0", "env.info.success=max").summary()["eval_success"] == 1


def test_they_are_shown_everywhere():
    overrides = [*WALK, "env.info.speed=sum", "eval.envs.far.kwargs.row=2", "hydra.sweep.dir=runs"]
    result = cli("train", "-m", *overrides, "seed=0,1")
    assert (
        "eval_success 1  " in result.err and "eval_far_return 10, eval_far_speed 10, eval_far_success 0" in result.out
    )
    assert RunDirectory("runs/0").rows()[-1]["eval/far/length"] == 4
    assert "train_speed" in cli("status", "runs").out and "Other measures" in cli("report", "runs").out
    means = {
        row["measure"]: float(row["mean"])
        for row in csv.DictReader(Path("runs/report/measures.csv").read_text().splitlines())
    }
    assert (means["eval_success"], means["eval_speed"], means["eval_far_return"]) == (1, 6, 10)
    shown = cli("eval", "runs/0", "env.kwargs.row=3").out
    assert "Return  15.00" in shown and "eval.envs.far" in shown and "speed   15" in shown


def test_an_env_without_them_logs_neither_and_an_absent_key_is_said():
    result = cli("train", *small("dqn"), *probe("Counter"), "env.info.sped=sum", "hydra.run.dir=run")
    assert result.err.count("env.info.sped is not logged") == 1
    assert not [key for row in RunDirectory("run").rows() for key in row if key.endswith(("success", "sped"))]


def test_sampled_actions():
    overrides = [*small("ppo", steps=20), *probe("Cue"), "eval.episodes=300", "agent.lr=0"]
    summary = train("run", *overrides, "eval.stochastic=true").summary()
    assert (
        summary["eval_return"] == pytest.approx(1 / 3, abs=0.07)
        and summary["weights_sha256"] == train("plain", *overrides).summary()["weights_sha256"]
    )
    assert (
        f"with sampled actions\n  Return  {summary['eval_return']:.2f}"
        in cli("eval", "plain", "eval.stochastic=true").out
    )


def test_no_evaluation():
    result = cli("train", *WALK, "eval.episodes=0", "hydra.run.dir=run")
    assert "6.00 (the last training episodes" in result.out
    assert not [key for row in RunDirectory("run").rows() for key in row if key.startswith("eval/")]
    assert "It had no evaluation" in cli("report", "run").out and len(longrein.load("run").evaluate().returns) == 20


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("eval.stochastic=true", "needs a stochastic policy"),
        ("eval.episodes=0 eval.stop_at=3", "eval.stop_at has no effect"),
        ("eval.envs.other.num_envs=2", "some of id, kwargs"),
        ("eval.envs.other.max_episode_steps=0", "eval.envs.other.max_episode_steps=0"),
        ("eval.envs.other.kwargs.gravity=2", "eval.envs.other: env.id=worlds:Walk could not be made"),
        (
            "eval.envs.other.wrappers=[{_target_:gymnasium.wrappers.FrameStackObservation,stack_size:2}]",
            "The policy takes",
        ),
        ("env.info.speed=median", "'last', 'sum', 'mean' or 'max'"),
        ("env.info.length=sum", "would overwrite episode/length"),
    ],
)
def test_refusals(overrides, message):
    result = cli("train", *WALK, *overrides.split())
    assert result.code == 2 and message in result.err


def test_eval_refuses_other_changes():
    train("run", *WALK, "steps=2")
    assert "agent.lr cannot change" in cli("eval", "run", "agent.lr=1").err
    assert "The policy takes" in cli("eval", "run", "env.id=CartPole-v1", "env.kwargs={}").err
