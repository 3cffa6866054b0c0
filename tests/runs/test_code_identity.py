"""A run's identity includes its code."""

import csv
import importlib
import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
from helpers import apart, cli, outcome, sabotage, small, train
from riddles import PPO

import longrein
from longrein.store import loaded_code
from longrein.store.directory import RunDirectory

SOURCE = """
import riddles
BASE = 0
class Mine(riddles.Lottery):
    more = 0
    def step(self, action, extra=0):
        return super().step(action)[0], 1.0 + BASE + self.more + extra, True, False, {}
"""
MINE = [*PPO, "env=gym", "env.id=own_env:Mine"]


@pytest.fixture(autouse=True)
def module(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("own_env.py").write_text(SOURCE)
    yield Path("own_env.py")
    sys.modules.pop("own_env", None)


def fix(module, old="1.0", new="100.0", reload=True):
    module.write_text(module.read_text().replace(old, new))
    if reload:
        importlib.reload(sys.modules["own_env"])


def results(*arguments):
    assert cli("report", *arguments, "--out", "report").code == 0
    return list(csv.DictReader(Path("report/results.csv").read_text().splitlines()))


@pytest.mark.parametrize("seed", [0, 1])
def test_runs_before_and_after_a_fix_are_two_labelled_groups(seed, module):
    train("runs/buggy", *MINE)
    fix(module)
    train("runs/fixed", *MINE, f"seed={seed}")
    rows = results("runs")
    assert [(row["mean"], row["seeds"]) for row in rows] == [("1.0", "1"), ("100.0", "1")]
    for name in ("results.md", "results.tex", "curves.csv", "runs.csv", "settings.csv", "report.html"):
        assert all(row["group"][-6:] in Path("report", name).read_text() for row in rows), name
    assert longrein.results("runs").groupby("code.own_env.py")["eval/return"].mean().sort_values().tolist() == [1, 100]
    if seed:
        (row,) = results("runs", "--pool-code")
        assert (row["mean"], row["notes"]) == ("50.5", "code differs between runs")


def test_an_edit_is_named_wherever_the_old_run_is_used(module):
    train("run", *MINE)
    assert cli("train", *MINE, "hydra.run.dir=run").code == 0 and "own_env.py" not in cli("status", "run").out
    fix(module)
    for command in (["train", *MINE, "hydra.run.dir=run"], ["resume", "run"]):
        result = cli(*command)
        assert result.code == 2 and "own_env.py changed" in result.err
    assert "own_env.py has changed" in cli("eval", "run").out and "own_env.py has changed" in cli("status", "run").out


def test_a_run_that_was_resumed_after_an_edit_is_a_group_of_its_own(module):
    assert cli("train", *MINE, "steps=64", "log.every=32", *sabotage(32), "hydra.run.dir=runs/both").code == 143
    fix(module)
    assert (
        "own_env.py was edited" in train("runs/both", *MINE, "steps=64", "log.every=32").summary()["inexact_because"][0]
    )
    train("runs/fixed", *MINE, "steps=64", "seed=1")
    assert ["+" in row["group"] for row in results("runs")] == [True, False]


def code(run):
    return RunDirectory(run).record()["code"]["own_env.py"]


def test_an_edit_that_was_not_reloaded_keeps_the_digest_of_the_code_that_ran(module, notices):
    train("before", *MINE)
    fix(module, reload=False)
    assert train("stale", *MINE).summary()["eval_return"] == 1 and "this run has the old code" in notices[-1]
    assert apart("train", *MINE, "hydra.run.dir=after") == 0
    assert code("before") == code("stale") != code("after")


@pytest.mark.parametrize(
    ("old", "new", "outdated"),
    [
        ("1.0", "2.0", True),
        ("BASE = 0", "BASE = 1", True),
        ("more = 0", "more = 1", True),
        ("extra=0", "extra=1", True),
        ("    more = 0", "    more = 0\n    def close(self): pass", True),
        ("import riddles", "import riddles\n\n# a remark", False),
    ],
)
def test_an_edit_between_the_import_and_the_first_run_is_noticed(old, new, outdated, module):
    loaded = importlib.import_module("own_env")
    fix(module, old, new, reload=False)
    assert loaded_code.is_outdated(loaded, module.read_bytes()) is outdated
    if old == "1.0":
        train("stale", *MINE)
        assert RunDirectory("stale").edits() == ["own_env.py"]


def test_an_installed_package_counts_with_all_its_files(module):
    for name, helper in (("first", "PAY = 1"), ("second", "PAY = 2")):
        (package := Path(name, "site-packages/theirs")).mkdir(parents=True)
        (package / "__init__.py").write_text(f"{SOURCE}from theirs.helper import PAY")
        (package / "helper.py").write_text(helper)
        assert apart("train", "-cd", package.parent, *MINE, "env.id=theirs:Mine", f"hydra.run.dir=runs/{name}") == 0
    assert ["code.theirs/=" in row["group"] for row in results("runs")] == [True, True]


def test_a_class_of_a_notebook_or_script_counts_by_what_it_uses():
    cells = f"""
import longrein
exec({SOURCE!r})
for name, edit in [("a", "unrelated = 1"), ("b", "unrelated = 2"), ("c", "BASE = 5")]:
    exec(edit)
    longrein.train([*{PPO!r}, "env=gym", "env.id=__main__:Mine", f"hydra.run.dir={{name}}"])
"""
    subprocess.run([sys.executable, "-c", cells], check=True, capture_output=True)
    a, b, c = (RunDirectory(name).record()["code"]["__main__"] for name in "abc")
    assert a == b != c


def test_reading_results_imports_nothing_that_a_run_names():
    """Beside an older run, whose config has to be completed."""
    shutil.copytree(Path(__file__).parents[1] / "fixtures/format_1/sweep", "runs/old")
    run = train("runs/strange", "agent=dqn", "agent.hidden=[4]", "steps=8", "eval.episodes=1")
    Path("theirs").mkdir()
    Path("theirs/trap.py").write_text("open('sprung', 'w').close()")
    run.update_record(import_path=[str(Path("theirs").resolve())])
    config = run.config_file.read_text()
    run.config_file.write_text(config.replace("longrein.agents.", "trap.").replace("longrein.buffers.", "trap."))
    assert cli("report", "runs").code == cli("status", "runs").code == 0 and len(longrein.results("runs"))
    assert len(longrein.datasets.load(["runs/strange"], longrein.load("runs/old/1").spaces)) == 8
    assert not Path("sprung").exists() and str(Path("theirs").resolve()) not in sys.path


@pytest.mark.parametrize("how", ["moved", "copied", "moved, of format 2"])
def test_a_clone_in_another_place_uses_its_own_modules(how, module, monkeypatch):
    Path("clone/lab").mkdir(parents=True)
    module.rename("clone/lab/own_env.py")
    monkeypatch.chdir("clone")
    overrides = [*MINE, "steps=64", "log.every=32"]
    assert apart("train", "-cd", "lab", *overrides, *sabotage(32), "hydra.run.dir=runs/a") == 143
    monkeypatch.chdir("..")
    (shutil.copytree if how == "copied" else shutil.move)("clone", "elsewhere")
    if how == "copied":
        fix(Path("clone/lab/own_env.py"), reload=False)
    if "format" in how:
        record = RunDirectory("elsewhere/runs/a").record()
        Path("elsewhere/runs/a/run.json").write_text(json.dumps({**record, "location": None, "format_version": 2}))
    assert apart("resume", "elsewhere/runs/a", "logger=none") == 0
    assert apart("train", "-cd", "elsewhere/runs/a", "-cn", "config", "hydra.run.dir=again") == 0
    for run in ("elsewhere/runs/a", "again"):
        assert RunDirectory(run).summary()["eval_return"] == 1 and RunDirectory(run).summary()["exact"]


def test_data_that_moved_with_the_project_is_found(monkeypatch):
    Path("clone").mkdir()
    monkeypatch.chdir("clone")
    train("first", *small("dqn"))
    assert cli("collect", "first", "--episodes", 5, "--out", "data").code == 0
    overrides = [*small("dqn"), "buffer.demonstrations=data", "init=first"]
    whole = outcome(train("whole", *overrides))
    assert cli("train", *overrides, *sabotage(63), "hydra.run.dir=runs/a").code == 143
    monkeypatch.chdir("..")
    shutil.move("clone", "elsewhere")
    assert cli("resume", "elsewhere/runs/a", "logger=none").code == 0
    assert outcome(RunDirectory("elsewhere/runs/a")) == whole
    monkeypatch.chdir("elsewhere")
    assert "already finished" in cli("train", *overrides, "hydra.run.dir=runs/a").err


@pytest.mark.parametrize("name", ["'pay_rules'", "f'pay_{KIND}'", "'pay_' + KIND"])
def test_a_module_that_is_imported_by_name_counts(name, module):
    Path("pay_rules.py").write_text("PAY = 1")
    module.write_text(f"import importlib\nKIND = 'rules'\nPAY = importlib.import_module({name}).PAY{SOURCE}")
    run = train("run", *MINE)
    del sys.modules["pay_rules"]
    Path("pay_rules.py").write_text("PAY = 100")
    assert run.edits() == ["pay_rules.py"]


@pytest.mark.parametrize(("holder", "name"), [(lambda module: module, "BASE"), (lambda module: module.Mine, "more")])
def test_a_constant_that_a_script_sets_in_a_module_makes_other_code(holder, name):
    train("runs/plain", *MINE)
    setattr(holder(sys.modules["own_env"]), name, 49)
    assert train("runs/set", *MINE, "seed=1").edits() == []
    assert sorted(row["mean"] for row in results("runs")) == ["1.0", "50.0"]


@pytest.mark.parametrize("kind", [lambda pay: SimpleNamespace(pay=pay), np.atleast_1d, lambda pay: {"all": [pay]}])
def test_a_notebooks_settings_count_in_any_container(kind):
    exec("def pay(): return SETTINGS", vars(notebook := ModuleType("notebook")))
    digests = []
    for pay in (1.0, 1.0, 100.0):
        notebook.SETTINGS = kind(pay)
        digests.append(loaded_code.digest_of_objects(notebook, [notebook.pay]))
    assert digests[0] == digests[1] != digests[2]
