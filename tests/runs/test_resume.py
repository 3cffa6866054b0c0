"""A run that was stopped ends with the same rows, summary and weights as one that was not.

These go through a run directory, signals and new processes. tests/test_contract.py resumes every pair of features.
"""

import signal

import pytest
from helpers import (
    OFFLINE,
    apart,
    assert_resumes_exactly,
    cli,
    contents,
    kind_for,
    outcome,
    probe,
    sabotage,
    small,
    start,
    train,
    wait_until,
)

from longrein.config.compose import Composer
from longrein.store.directory import RunDirectory

CLASSIC = {"discrete": ["env=cartpole"], "continuous": ["env=pendulum", "env.max_episode_steps=25"]}
MUJOCO = ["env=ant", "env.max_episode_steps=25"]
DISCRETE_MUJOCO = ["env=gym", "env.id=InvertedPendulum-v5", "env.wrappers=[probes.ThreeForces]"]
NORMALIZED = ["agent.normalize_observations=true", "agent.lr=linear(1e-2,0)"]


@pytest.mark.parametrize(
    ("agent", "physics"),
    [("reinforce", "classic"), ("ppo", "mujoco"), ("dqn", "mujoco"), ("sac", "classic"), ("dt", "classic")],
)
def test_stopped_then_killed_then_resumed_in_new_processes(agent, physics, setting):
    env = CLASSIC[kind_for(agent)] if physics == "classic" else DISCRETE_MUJOCO if agent == "dqn" else MUJOCO
    overrides = [*setting(agent, env), *NORMALIZED, "env.reseed_every=30"]
    overrides += [] if agent == "dt" else ["reward_signal.extrinsic.normalize=true"]
    stop, kill = (7, 21) if agent in OFFLINE else (45, 87)
    assert cli("train", *overrides, *sabotage(stop), "hydra.run.dir=run").code == 128 + signal.SIGTERM
    assert apart("resume", "run", *sabotage(kill, "SIGKILL")) == -signal.SIGKILL
    assert RunDirectory("run").rows()[-1]["step"] >= kill
    assert apart("resume", "run", "logger.step=1e9") == 0
    assert outcome(RunDirectory("run")) == outcome(train("whole", *overrides))


@pytest.mark.parametrize("workers", [0, 1])
def test_global_generators_go_on_where_they_were(workers):
    overrides = [*small("dqn"), *probe("Counter"), "env.wrappers=[probes.Lottery]", "env.reseed_every=1"]
    assert_resumes_exactly(*overrides, f"env.workers={workers}", stop=28)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGUSR2"])
def test_a_signal_saves_the_run_and_says_how_to_go_on(name, setting):
    result = cli("train", *setting("ppo"), *sabotage(14, name), "hydra.run.dir=my run")
    assert result.code == 128 + signal.Signals[name]
    assert f"Saved at step 14. Continue with: longrein resume '{RunDirectory('my run').path}'" in result.err
    assert RunDirectory("my run").summary()["status"] == "interrupted"


def test_an_env_that_cannot_be_restored_starts_afresh_and_the_run_says_so():
    overrides = [*small("dqn"), *probe("Noise", seeded=False), "hydra.run.dir=run"]
    cli("train", *overrides, *sabotage(30))
    result = cli("train", *overrides)
    assert result.code == 0 and "2 of 2 envs could not be restored" in result.err
    assert RunDirectory("run").summary()["exact"] is False


def test_a_finished_run_is_not_redone_and_more_steps_extend_it(setting):
    overrides = [*setting("td3"), "log.every=20", "eval.every=20"]
    run = train("run", *overrides, "steps=60")
    before = run.checkpoint_file.stat().st_mtime_ns
    assert "already finished" in cli("resume", "run").err and run.checkpoint_file.stat().st_mtime_ns == before
    assert cli("resume", "run", "steps=120").code == 0
    assert outcome(run) == outcome(train("whole", *overrides))


@pytest.mark.parametrize(("change", "cause"), [("threads=2", "threads changed"), ("steps=200", "stretches agent.lr")])
def test_an_allowed_change_that_ends_exactness_is_reported(change, cause, setting):
    cli("train", *setting("ppo"), *NORMALIZED, *sabotage(30), "hydra.run.dir=run")
    result = cli("resume", "run", change, "logger.step=1e9")
    assert result.code == 0 and cause in result.err and cause in RunDirectory("run").summary()["inexact_because"][0]


def test_any_other_change_is_refused_with_the_difference(setting):
    run = train("run", *setting("dqn"))
    before = contents(run.path)
    result = cli("train", *setting("dqn"), "agent.lr=0.5", "steps=10", "hydra.run.dir=run")
    assert (
        result.code == 2
        and "agent.lr: linear(2.0e-3, 0) in the run, 0.5 now" in result.err
        and "steps: 120" in result.err
    )
    assert before == contents(run.path)


def test_a_second_process_on_a_live_directory_is_refused(setting):
    overrides = [*setting("dqn"), "logger._target_=probes.Brake", "logger.until=go", "hydra.run.dir=run"]
    first = start("train", *overrides)
    try:
        wait_until(RunDirectory("run").rows)
        assert "Another process is working" in cli("train", *overrides).err
        assert "1 running" in cli("status", "run").out
    finally:
        first.kill()
        first.join()
    assert "1 died" in cli("status", "run").out


def test_runs_started_in_the_same_second_get_two_directories():
    first, second = (Composer([]).compose().hydra.run.dir.rpartition("_")[2] for _ in range(2))
    assert first != second
