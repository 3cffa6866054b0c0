"""A sweep's directory over the weeks: more seeds, more arms, and a bug fix."""

import importlib
import json
import sys
from pathlib import Path

import pytest
from helpers import cli, contents, outcome, small, start, train, wait_until

from longrein.store.directory import RunDirectory

PLAIN = [*small("ppo", steps=20), "env=gym", "env.id=grown:Mine", "eval.episodes=1"]
SOURCE = """
import probe_envs
class Mine(probe_envs.Counter):
    def step(self, action):
        shown, _, *rest = super().step(action)
        return shown, 1.0, *rest
"""


@pytest.fixture(autouse=True)
def module(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("grown.py").write_text(SOURCE)
    yield
    sys.modules.pop("grown", None)


def sweep(*overrides):
    result = cli("train", "-m", *PLAIN, "hydra.sweep.dir=sweep", *overrides)
    assert result.code == 0, result.err
    return result


def fix():
    Path("grown.py").write_text(SOURCE.replace("1.0", "100.0"))
    if "grown" in sys.modules:
        importlib.reload(sys.modules["grown"])


def results():
    assert cli("report", "sweep").code == 0
    return Path("sweep/report/results.csv").read_text().splitlines()[1:]


def test_more_seeds_and_arms_launch_only_what_is_new():
    sweep("agent.lr=0.1,0.2", "seed=0")
    first = contents("sweep/0") | contents("sweep/1")
    grown = ["seed=1,0", "agent.lr=0.3,0.2,0.1"]
    before, preview = contents("sweep"), sweep(*grown, "--dry-run").out
    assert "4 new, 2 finished already. 4 would be launched" in preview and contents("sweep") == before
    assert "Launching 4 of 6" in sweep(*grown).err and contents("sweep/0") | contents("sweep/1") == first
    for line in preview.splitlines()[1:7]:
        number, *overrides = line.split()
        assert RunDirectory(f"sweep/{number}").record()["overrides"][-2:] == [
            item for item in overrides if item.startswith(("seed", "agent.lr"))
        ]
    assert len(results()) == 3
    assert "Launching 1 of 1" in sweep("agent.lr=0.1", "seed=7").err and "7 finished" in cli("status", "sweep").out
    assert outcome(RunDirectory("sweep/6")) == outcome(train("alone", *PLAIN, "agent.lr=0.1", "seed=7"))


def test_more_steps_extend_the_runs_that_are_there():
    sweep("seed=0,1")
    assert "2 to go on" in sweep("seed=1,0", "steps=40", "--dry-run").out
    sweep("seed=1,0", "steps=40")
    assert [run.config()["seed"] for run in map(RunDirectory, sorted(Path("sweep").glob("?")))] == [0, 1]
    assert RunDirectory("sweep/0").summary()["steps"] == 40


def test_stale_runs_are_marked_run_again_and_set_aside():
    sweep("env.id=grown:Mine,probe_envs:Counter", "seed=0")
    old, untouched = RunDirectory("sweep/0").metrics_file.read_bytes(), contents("sweep/1")
    assert "changed" not in cli("status", "sweep").out
    fix()
    assert "grown.py has changed since" in (status := cli("status", "sweep").out) and "--stale" in status
    assert cli("resume", "sweep", "--stale").code == 0
    assert RunDirectory("sweep/0").summary()["eval_return"] == 300 and contents("sweep/1") == untouched
    assert Path("sweep/.stale/0/metrics.jsonl").read_bytes() == old
    assert "changed" not in cli("status", "sweep").out and len(results()) == 2
    assert "No run's code has changed" in cli("resume", "sweep", "--stale").err


@pytest.mark.slow
def test_a_run_says_that_its_code_changed_while_it_was_queued():
    brake = ["logger._target_=probes.Brake", f"logger.until={Path('go').resolve()}", "log.every=1"]
    local = ["launcher=local", "launcher.parallelism=1", "hydra.sweep.dir=sweep"]
    process = start("train", "-m", *PLAIN, *brake, "seed=0,1", *local, log="log")
    try:
        wait_until(lambda: RunDirectory("sweep/0").rows())
        fix()
        Path("go").touch()
        process.join(100)
    finally:
        process.kill()
    first, second = (json.dumps(RunDirectory(f"sweep/{number}").summary()) for number in (0, 1))
    assert "grown.py changed while it was queued" in second and "queued" not in first, Path("log").read_text()


def test_a_refused_renewal_moves_nothing():
    train("sweep/first", *PLAIN)
    train("sweep/second", *PLAIN, "init=sweep/first")
    fix()
    before = contents("sweep")
    assert "must be trained again before it" in cli("resume", "sweep", "--stale").err
    assert "different experiment" in cli("resume", "sweep/first", "--stale", "agent.lr=0.1").err
    assert contents("sweep") == before
    assert cli("resume", "sweep/first", "--stale").code == cli("resume", "sweep", "--stale").code == 0


def test_a_run_says_that_it_read_another_in_mid_training():
    with train("first", *PLAIN).locked():
        assert train("second", *PLAIN, "init=first").summary()["caveats"] == ["it read first in mid-training"]


def test_watch_keeps_runs_of_different_code_apart():
    sweep("seed=0")
    fix()
    sweep("seed=1")
    assert cli("watch", "sweep").out.count("━━ code.grown.py=") == 2


@pytest.mark.slow
def test_a_launch_in_the_background_leaves_runs_alone_that_it_does_not_name():
    sweep("seed=0", "checkpoint.pause_at=10")
    before = contents("sweep/0")
    sweep("seed=1", "launcher=local", "launcher.wait=false")
    wait_until(lambda: "Report" in Path("sweep/launcher.log").read_text())
    assert RunDirectory("sweep/1").is_finished() and contents("sweep/0") == before
