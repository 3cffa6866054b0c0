"""The best policy by any metric, stopping on a plateau, and videos along the way."""

from pathlib import Path

import imageio.v3 as imageio
import pytest
from helpers import assert_resumes_exactly, checked, cli, outcome, probe, small, train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import longrein

RUN = [*small("ppo", steps=200), *probe("Noise"), "eval.every=20", "log.every=20", "agent.lr=0.05"]


@pytest.mark.parametrize(("metric", "best_is"), [("agent/value_loss", "lowest"), ("episode/length", "highest")])
def test_the_best_policy_by_any_metric(metric, best_is):
    rows = train("run", *RUN, f"eval.best_by={metric}", f"eval.best_is={best_is}").rows()
    best = (min if best_is == "lowest" else max)((row for row in rows if metric in row), key=lambda row: row[metric])
    assert longrein.load("run", best=True).step == best["step"] < 200


@pytest.mark.parametrize("metric", ["eval/height", "agent/los", "episode/height", "agnet/value_loss"])
def test_a_metric_that_is_not_logged_is_refused(metric):
    result = cli("train", *RUN, f"eval.best_by={metric}", "hydra.run.dir=run")
    assert result.code == 2 and metric in result.err and not Path("run/best_policy.pt").exists()


def test_a_run_that_has_reached_its_end_does_not_fail_for_that():
    result = cli("train", *RUN, "eval.every=0", "eval.best_by=agent/los", "hydra.run.dir=run")
    assert result.code == 0 and "there is no best policy" in result.err


def test_an_evaluation_goes_by_the_latest_value_of_the_metric():
    run = train("run", *RUN, "buffer.length=25", "eval.every=10", "log.every=4", "eval.best_by=agent/value_loss")
    highest = max((row for row in run.rows() if "agent/value_loss" in row), key=lambda row: row["agent/value_loss"])
    # A policy is evaluated five times between two updates, and the last of equals is kept.
    assert longrein.load("run", best=True).step == min(highest["step"] + 40, 200) != highest["step"]


@pytest.mark.parametrize(("change", "steps"), [(0, 200), (0.0125, 200), (0.0175, 80)])
def test_a_run_finishes_on_a_plateau(change, steps):
    """The metric falls by 0.005 at each evaluation, and an improvement counts from the last one."""
    falling = ["agent.lr=linear(0.05,0)", "eval.best_by=agent/lr", "eval.best_is=lowest"]
    summary = train("run", *RUN, *falling, "eval.patience=3", f"eval.min_change={change}").summary()
    assert (summary["status"], summary["steps"]) == ("finished", steps)


def test_the_plateau_survives_a_resume():
    assert_resumes_exactly(*small("ppo", steps=200), *probe("Counter"), "eval.every=20", "eval.patience=4", stop=50)
    assert cli("resume", "run").code == 0 and longrein.load("run").step == 100


def test_videos_go_to_the_run_and_its_logger_and_change_nothing():
    run = train("run", *RUN, "eval.video_every=100", "logger=tensorboard")
    videos = sorted(run.path.glob("media/**/*.mp4"))
    assert [video.stem for video in videos] == ["100", "200"] and len(
        imageio.imread(videos[0], plugin="FFMPEG", index=None)
    ) > 2
    events = EventAccumulator(str(next(run.path.rglob("events.out*")).parent)).Reload()
    assert [image.step for image in events.Images("eval/video")] == [100, 200]
    assert outcome(run) == outcome(train("plain", *RUN))


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        ("eval.patience=2 eval.every=0", "eval.every"),
        ("eval.min_change=1", "eval.patience"),
        ("eval.best_by=episode/lenght", "eval.best_by=episode/length"),
        ("checkpoint.pause_at=1e9", "no pause"),
        ("eval.best_by=return", "such as eval/return"),
        ("eval.video_every=10 env=tensor_cartpole", "cannot be filmed"),
    ],
)
def test_a_setting_without_effect_is_refused(overrides, said):
    with pytest.raises(longrein.ConfigError, match=said):
        checked(overrides.split())
