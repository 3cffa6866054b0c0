"""However a run ends, none of its processes is left, and it can be resumed."""

import os
import signal
from pathlib import Path

import psutil
import pytest
from helpers import apart, cli, contents, sabotage, small, start, wait_until, world

from longrein.store.directory import RunDirectory


def alive():
    ids = map(int, Path("processes").read_text().split())
    found = []
    for process in ids:
        try:
            found += [process] * (psutil.Process(process).status() != psutil.STATUS_ZOMBIE)
        except psutil.NoSuchProcess:
            continue
    return found


def running():
    wait_until(lambda: RunDirectory("run").rows() and Path("fated").exists())


@pytest.mark.parametrize(("how", "workers"), [("spawn", 1), ("fork", 1), ("fork", 0)])
def test_simulators_end_with_their_env(how, workers):
    assert apart("train", *small("dqn", steps=30), *world("Simulator", start=how), f"env.workers={workers}") == 0
    wait_until(lambda: not alive(), 5)


def test_a_worker_that_dies_is_noticed_although_its_fork_lives():
    env = world("Simulator", start="fork", fate="die")
    assert apart("train", *small("dqn"), *env, "env.workers=1", log="log") == 1
    assert "Env worker 0 exited with code 1" in Path("log").read_text()
    wait_until(lambda: not alive(), 5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("signals", "extra"),
    [
        ("SIGTERM SIGINT", "env.workers=0"),
        ("SIGTERM SIGINT", "env.workers=1"),
        ("SIGKILL", "env.workers=1"),
        ("SIGHUP", "env.exclusive=true"),
        ("SIGKILL", "env.workers=1 launcher=local"),
    ],
)
def test_an_env_that_hangs(signals, extra):
    overrides = [*small("dqn", steps=40), *world("Simulator", fate="hang"), "eval.every=0", *extra.split()]
    process = start("train", *overrides, "hydra.run.dir=run")
    running()
    for name in signals.split():
        if process.is_alive():  # The first signal is enough if it comes before the worker has been asked again.
            os.kill(process.pid, signal.Signals[name])
        process.join(0.5)
    wait_until(lambda: not (process.is_alive() or alive() or RunDirectory("run").is_live()), 30)
    Path("mended").touch()
    assert apart("resume", "run", "launcher=null") == 0


def test_a_fork_that_outlives_a_killed_run_does_not_keep_its_lock():
    overrides = [*small("dqn"), *world("Simulator", start="fork"), "hydra.run.dir=run"]
    process = start("train", *overrides, *sabotage(28, "SIGKILL"))
    try:
        wait_until(lambda: process.exitcode)
        assert alive() and "1 died" in cli("status", "run").out
        assert apart("resume", "run", "logger=none") == 0
    finally:
        for orphan in alive():
            os.kill(orphan, signal.SIGTERM)
    wait_until(lambda: not alive(), 5)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_long_replay_shows_its_progress_and_can_be_stopped(workers):
    overrides = [*small("dqn", steps=400), *world("Endless"), "eval.episodes=0", f"env.workers={workers}"]
    cli("train", *overrides, *sabotage(300), "hydra.run.dir=run")
    Path("slow").touch()
    before, process = contents("run"), start("resume", "run", log="log")
    wait_until(lambda: Path("log").exists() and "Replaying an env: " in Path("log").read_text())
    process.terminate()
    process.join(8)
    assert process.exitcode == 143 and contents("run") == before
