import getpass
import os
import shutil
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from helpers import cli, contents, probe, small, train

import longrein
from longrein.store.directory import RunDirectory

METHOD = """
from longrein.agents import DQN
from lab.sizes import SCALE
class Mine(DQN):
    def learn(self, batch):
        return super().learn(batch._replace(signals=batch.signals * SCALE))
"""
MINE = [*small("dqn", steps=60), "env=cartpole", "agent._target_=lab.method.Mine", "eval.episodes=1"]


@pytest.fixture(autouse=True)
def project(monkeypatch, tmp_path):
    Path("project/lab").mkdir(parents=True)
    monkeypatch.chdir("project")
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for name, text in {"__init__": "", "method": METHOD, "sizes": "SCALE = 2\n", "unused": ""}.items():
        Path(f"lab/{name}.py").write_text(text)
    yield
    forget_the_lab()


def forget_the_lab():
    for name in [name for name in sys.modules if name.partition(".")[0] == "lab"]:
        del sys.modules[name]


def bundled(*options):
    result = cli("bundle", "paper", "--out", "../paper.zip", *options)
    assert result.code == 0, result.err
    with zipfile.ZipFile("../paper.zip") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def unpack_elsewhere(tmp_path):
    os.chdir(tmp_path)
    shutil.rmtree("project")
    shutil.unpack_archive("paper.zip", "elsewhere")
    os.chdir("elsewhere")
    forget_the_lab()


def repeat():
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = subprocess.run(["sh", "repeat.sh"], env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert script.returncode == 0, script.stderr


def digests(folder):
    return {
        str(path.parent.relative_to(folder)): RunDirectory(path.parent).summary()["weights_sha256"]
        for path in Path(folder).glob("[!.]*/run.json")
    }


@pytest.mark.slow
def test_a_bundle_repeats_runs_forks_and_the_table_without_the_original(tmp_path):
    assert cli("train", "-m", *MINE, "seed=0,1", "logger=tensorboard", "hydra.sweep.dir=paper").code == 0
    train("paper/offline", *small("bc"), "env=cartpole", f"dataset={train('data', *MINE, 'seed=5').path}")
    train("parent", *MINE, "checkpoint.pause_at=30")
    assert cli("fork", "parent", "--out", "paper/fork", "agent.lr=0.05").code == 0 == cli("report", "paper").code
    expected, table = digests("paper"), Path("paper/report/results.csv").read_text()
    table, files = table.replace(str(Path("data").resolve()), "inputs/0_data"), bundled()
    assert {"lab/method.py", "lab/sizes.py", "runs/0/policy.pt"} <= files.keys() and "lab/unused.py" not in files
    assert f"gymnasium=={sys.modules['gymnasium'].__version__}\n".encode() in files["requirements.txt"]
    assert not [name for name, content in files.items() if str(tmp_path).encode() in content]

    unpack_elsewhere(tmp_path)
    assert longrein.load("runs/1").act([0.0] * 4) in (0, 1)
    repeat()
    assert cli("report", "runs").code == 0
    assert digests("again") == expected and len(set(expected.values())) == 4
    assert Path("runs/report/results.csv").read_text() == Path("again/report/results.csv").read_text() == table


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("DATA = '/home/someone/data'", "an absolute path"),
        ("# by quillfeather", "the user's name"),
        ("# ran on node-17", "this machine's name"),
        ("KEY = 'hunter2hunter2'", "the value of MY_API_TOKEN"),
        ("URL = 'postgresql://me:pw@db/x'", "a URL with a password"),
    ],
)
def test_a_leak_is_refused(line, said, monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: "quillfeather")
    monkeypatch.setattr(socket, "gethostname", lambda: "node-17.cluster")
    monkeypatch.setenv("MY_API_TOKEN", "hunter2hunter2")
    Path("notes.py").write_text(f"\n{line}\n")
    train("paper", *small("a2c", steps=20), *probe("Counter"))
    before, result = contents(".."), cli("bundle", "paper", "--out", "../paper.zip", "--include", "notes.py")
    assert result.code == 2 and said in result.err and contents("..") == before
    assert "notes.py" in bundled("--include", "notes.py", "--as-is")


def test_code_that_has_changed_is_not_bundled():
    train("paper", *MINE)
    Path("lab/sizes.py").write_text("SCALE = 3\n")
    assert "lab/sizes.py changed after" in cli("bundle", "paper", "--out", "paper.zip").err


def test_another_absolute_path_is_packed_only_when_it_is_included(tmp_path):
    (tmp_path / "private").mkdir()
    (tmp_path / "private/notes.txt").write_text("a note")
    train("paper", *small("a2c", steps=20), *probe("Counter", fault=tmp_path / "private"))
    assert "env.kwargs.fault of" in cli("bundle", "paper", "--out", "paper.zip").err
    files = bundled("--include", tmp_path / "private")
    assert "inputs/0_private/notes.txt" in files and b"fault: inputs/0_private\n" in files["start/paper/config.yaml"]


def test_a_run_whose_input_has_trained_on_is_not_bundled():
    train("paper/first", *MINE, "agent.lr=0.01")
    train("paper/second", *MINE, "init=paper/first")
    assert "runs/first/checkpoint.pt" in bundled()
    assert cli("resume", "paper/first", "steps=80").code == 0
    assert "first has changed since" in cli("bundle", "paper", "--out", "paper.zip").err


@pytest.mark.slow
def test_a_studys_test_and_a_run_that_was_paused_are_repeated(tmp_path):
    search = ["hydra/sweeper=optuna", "hydra.sweeper.n_trials=2", "hydra.sweeper.test_seeds=2", "agent.lr=0.01,0.1"]
    assert cli("train", "-m", *MINE, *search, "hydra.sweep.dir=paper/study").code == 0
    train("paper/paused", *MINE, "agent.double=true", "checkpoint.pause_at=30")
    assert cli("resume", "paper/paused").code == cli("report", "paper").code == 0
    table = Path("paper/report/results.csv").read_text()
    bundled()
    unpack_elsewhere(tmp_path)
    repeat()
    assert Path("again/report/results.csv").read_text() == table and table.count(",winner,") == 1
