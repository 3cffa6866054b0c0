"""What may change between two processes of a run, and that a resume which cannot work changes nothing."""

import csv
import shutil
from pathlib import Path

import pytest
from helpers import apart, cli, contents, outcome, probe, sabotage, small, train

from longrein.store.directory import RunDirectory

PLAIN = [*small("dqn"), *probe("Noise")]
HOOK = """
from longrein.hooks import Hook

class Bonus(Hook):
    def __init__(self, context):
        super().__init__(context)
        self.calls = 0

    def __call__(self, step, buffer):
        from lab_tools.sizes import SIZE

        self.calls += 1
        return {"reward": step.reward + SIZE}
"""
ENV = """
import gymnasium, probes

class Mine(probes.Noise):
    pass

gymnasium.register("Mine-v0", Mine)
"""
OWN = [*PLAIN, "env.id=lab_env:Mine-v0", "hook.bonus._target_=lab_hook.Bonus"]


@pytest.fixture
def _lab():
    Path("lab_tools").mkdir()
    for name, text in {
        "lab_hook.py": HOOK,
        "lab_env.py": ENV,
        "lab_tools/sizes.py": "SIZE = 1",
        "notes.py": "",
    }.items():
        Path(name).write_text(text)
    assert apart("train", *OWN, *sabotage(28), "hydra.run.dir=runs/0") == 143


def edit(name, old, new):
    Path(name).write_text(Path(name).read_text().replace(old, new))


def report():
    result = cli("report", "runs")
    return result.out, list(csv.DictReader(Path("runs/report/results.csv").read_text().splitlines()))


@pytest.mark.usefixtures("_lab")
@pytest.mark.parametrize("name", ["lab_hook.py", "lab_env.py", "lab_tools/sizes.py", "notes.py"])
def test_an_edit_to_a_module_of_the_run_is_named(name):
    Path(name).write_text(Path(name).read_text() + "\nEDITED = True\n")
    assert apart("resume", "runs/0", "logger=none") == 0
    causes = [] if name == "notes.py" else [f"step 28: {name} was edited"]
    assert RunDirectory("runs/0").summary()["inexact_because"] == causes
    assert (f"{name} was edited" in report()[0]) == bool(causes)


@pytest.mark.usefixtures("_lab")
def test_an_edit_between_two_seeds_makes_two_groups():
    assert apart("resume", "runs/0", "logger=none") == 0
    edit("lab_tools/sizes.py", "1", "20")
    assert apart("train", *OWN, "seed=1", "hydra.run.dir=runs/1") == 0
    assert [row["group"].partition("=")[0] for row in report()[1]] == ["code.lab_tools/sizes.py"] * 2


@pytest.mark.usefixtures("_lab")
def test_a_new_option_neither_stops_a_run_nor_splits_its_group():
    shutil.copytree("runs/0", "unchanged")
    assert apart("resume", "unchanged", "logger=none") == 0
    assert apart("train", *OWN, "seed=1", "hydra.run.dir=runs/1") == 0
    edit("lab_hook.py", "self, context)", "self, context, *, limit: float = 9.0)")
    edit("lab_hook.py", "self.calls = 0", "self.calls, self.limit = 0, limit")
    assert apart("train", *OWN, "hook.bonus.limit=1", "hydra.run.dir=runs/0") == 2
    assert apart("train", *OWN, "hydra.run.dir=runs/0") == 0
    assert outcome(RunDirectory("runs/0"))[1] == outcome(RunDirectory("unchanged"))[1]
    assert apart("report", "runs", "--pool-code") == 0
    assert [row["seeds"] for row in csv.DictReader(Path("runs/report/results.csv").read_text().splitlines())] == ["2"]


@pytest.mark.usefixtures("_lab")
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("calls", "counted", "bonus.calls is stored, but nothing takes it"), ("= 0", "= 1 / 0", "ZeroDivisionError")],
)
def test_a_resume_into_code_that_does_not_fit_changes_nothing(old, new, message):
    edit("lab_hook.py", old, new)
    before = contents("runs")
    assert apart("resume", "runs/0", "steps=200", log="log") == 1
    assert message in Path("log").read_text() and contents("runs") == before


@pytest.mark.parametrize("launcher", [[], ["launcher=local"]])
def test_a_sweep_without_its_checkpoints_is_not_extended(launcher):
    assert cli("train", "-m", *PLAIN, "seed=0,1", "hydra.sweep.dir=sweep").code == 0
    assert [path.name for path in Path("sweep/0").glob("checkpoint*")] == ["checkpoint.pt"]
    Path("sweep/1/checkpoint.pt").unlink()
    before = contents("sweep")
    for command in (
        ["resume", "sweep"],
        ["resume", "sweep/1"],
        ["train", "-m", *PLAIN, "seed=0,1", "hydra.sweep.dir=sweep"],
    ):
        result = cli(*command, "steps=200", *launcher)
        assert result.code == 1 and "checkpoint.pt is missing" in result.err and contents("sweep") == before


def test_a_run_that_cannot_go_on_does_not_hold_up_the_rest_of_its_sweep():
    for seed in (0, 1):
        cli("train", *PLAIN, *sabotage(28), f"seed={seed}", f"hydra.run.dir=sweep/{seed}")
    for path in Path("sweep/0").glob("checkpoint*"):
        path.unlink()
    before, result = contents("sweep/0"), cli("resume", "sweep")
    assert "checkpoint.pt is missing" in result.err and contents("sweep/0") == before
    assert result.code != 0 and RunDirectory("sweep/1").summary()["steps"] > 28


@pytest.mark.parametrize("directory", ["runs", "runs/bc"])
def test_a_run_whose_dataset_grew_is_not_extended(directory):
    train("data", *PLAIN, "steps=30")
    train("runs/bc", *small("bc"), *probe("Noise"), "dataset=data")
    train("data", *PLAIN, "steps=60")
    before, result = contents("runs"), cli("resume", directory, "steps=50")
    assert result.code == 1 and "had 30 steps" in result.err and contents("runs") == before


@pytest.mark.parametrize("steps", [28, 30, 100])
def test_any_steps_from_the_current_one_on(steps):
    overrides = [*PLAIN, "agent.lr=1e-3", "exploration.epsilon=0.3"]
    assert cli("train", *overrides, "steps=1e9", *sabotage(28), "hydra.run.dir=run").code == 143
    assert "it has reached 28" in cli("resume", "run", "steps=26").err
    assert cli("resume", "run", f"steps={steps}", "logger=none").code == 0
    assert outcome(RunDirectory("run")) == outcome(train("whole", *overrides, f"steps={steps}"))


@pytest.mark.parametrize(("before", "after", "draws"), [(2, 0, False), (1, 2, False), (0, 1, True)])
def test_the_workers_may_change(before, after, draws):
    overrides = [*small("dqn"), *probe("Counter"), "env.reseed_every=1", *["env.wrappers=[probes.Lottery]"] * draws]
    cli("train", *overrides, f"env.workers={before}", *sabotage(28), "hydra.run.dir=run")
    assert cli("resume", "run", f"env.workers={after}", "logger=none").code == 0
    if draws:
        assert "env.workers changed" in RunDirectory("run").summary()["inexact_because"][0]
    else:
        assert outcome(RunDirectory("run")) == outcome(train("whole", *overrides))
