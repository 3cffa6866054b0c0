"""Hooks that watch a run, ending early, and snapshots."""

import json
from pathlib import Path

import matplotlib.image
import pytest
import torch
from helpers import cli, contents, outcome, probe, sabotage, small, train, weights
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import longrein
from longrein.store.directory import RunDirectory

PLAIN = [*small("dqn"), *probe("Noise"), "agent.lr=1e-2", "exploration.epsilon=0.3"]
WATCHED = [*PLAIN, "hook.watch._target_=methods.Watcher"]


def test_a_hook_sees_each_row_and_logs_histograms_and_images():
    assert cli("train", *WATCHED, *sabotage(56), "hydra.run.dir=run").code == 143
    run = train("run", *WATCHED, "logger=tensorboard")
    assert all(row["hook/watch/twice"] == 2 * row["step"] for row in run.rows())
    last = longrein.load("run").network.head.mlp.layers[0].weight
    histogram = json.loads(Path("run/media/hook/watch/weights/120.json").read_text())
    assert (sum(histogram["counts"]), histogram["edges"][0]) == (24, last.min().item())
    assert (matplotlib.image.imread("run/media/hook/watch/signs/120.png")[..., 0] == (last > 0).numpy()).all()
    assert len(list(Path("run/media/hook/watch/signs").iterdir())) == len(run.rows())
    events = EventAccumulator("run/tensorboard").Reload()
    assert events.Histograms("hook/watch/weights")[-1].step == events.Images("hook/watch/signs")[-1].step == 120


@pytest.mark.slow
def test_wandb_gets_them_too():
    result = cli("train", *WATCHED, "steps=14", "logger=wandb", "hydra.run.dir=run")
    assert "failed" not in result.err and list(Path("run/wandb").glob("offline-run-*/files/media/images/**/*.png"))


@pytest.mark.parametrize(("until", "at_row"), [(56, True), (58, False), (50, True)])
def test_a_hook_ends_the_run_with_a_last_evaluation(until, at_row):
    overrides = [*WATCHED, f"hook.watch.until={until}", f"hook.watch.at_row={at_row}"]
    assert "Ended    early: enough" in cli("train", *overrides, "hydra.run.dir=run").out
    run, short = RunDirectory("run"), train("short", *WATCHED, f"steps={until}")
    assert outcome(run)[1] == outcome(short)[1] and run.summary()["status"] == "finished"
    before = contents("run")
    assert "already finished" in cli("train", *overrides, "hydra.run.dir=run").err and contents("run") == before
    run.mark("running")  # as if it had been killed just after its last checkpoint
    assert train("run", *overrides).summary()["steps"] == until
    assert f"Ended at step {until}: enough" in cli("report", "run").out
    summary = train("run", *overrides, "steps=140").summary()
    assert (summary["steps"], summary["ended_because"]) == (140, None)


@pytest.mark.parametrize(("goal", "steps"), [(6, 50), (6.5, 120)])
def test_stop_at(goal, steps):
    assert train("run", *small("dqn"), *probe("Counter"), f"eval.stop_at={goal}").summary()["steps"] == steps


def test_a_snapshot_is_the_policy_of_a_run_that_ended_there():
    overrides = [*PLAIN, "checkpoint.snapshot_every=35"]
    assert cli("train", *overrides, *sabotage(70), "hydra.run.dir=run").code == 143
    assert list(train("run", *overrides).snapshots()) == [35, 70, 105]
    short = train("short", *PLAIN, "steps=35")
    assert torch.equal(*(weights(each.network) for each in (longrein.load("run", step=35), longrein.load("short"))))
    assert f"Return  {short.summary()['eval_return']:.2f}" in cli("eval", "run", "--step", 35).out
    assert "It has: 35, 70, 105" in cli("eval", "run", "--step", 36).err
    assert "checkpoint.snapshot_every" in cli("eval", "short", "--step", 35).err


def test_evaluation_with_an_epsilon():
    overrides = [*small("dqn", steps=2), *probe("Cue"), "eval.episodes=300", "eval.epsilon=1"]
    assert "300 episodes with epsilon 1" in cli("train", *overrides, "hydra.run.dir=run").out
    assert longrein.load("run").evaluate().returns.mean() == RunDirectory("run").summary()["eval_return"]
    assert RunDirectory("run").summary()["eval_return"] == pytest.approx(1 / 3, abs=0.07)
