"""What earlier releases stored still opens. tests/fixtures/README.md says how each fixture was made."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import cli

import longrein
from longrein import datasets
from longrein.store import migrations
from longrein.store.directory import RunDirectory

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(autouse=True)
def _a_copy():
    shutil.copytree(FIXTURES / "format_1", ".", dirs_exist_ok=True)


@pytest.mark.parametrize("name", ["0", "1"])
def test_a_stored_run_evaluates_as_it_did(name):
    assert (
        longrein.load(f"sweep/{name}").evaluate().returns.mean()
        == RunDirectory(f"sweep/{name}").summary()["eval_return"]
    )


def test_a_stored_sweep_reports_and_goes_on():
    rows = RunDirectory("sweep/1").rows()
    assert "2 finished" in cli("status", "sweep").out and cli("report", "sweep").code == 0
    result = cli("resume", "sweep", "steps=80")
    assert result.code == 0 and result.err.count("at step 40") == 2
    assert RunDirectory("sweep/1").rows()[: len(rows)] == rows and RunDirectory("sweep/1").summary()["steps"] == 80


def test_a_stored_buffer_and_its_export_hold_the_same_steps():
    spaces = longrein.load("sweep/1").spaces
    buffer, export = (datasets.load([name], spaces) for name in ("sweep/1", "dataset"))
    assert len(buffer) == 40 and buffer.checksum() == export.checksum()


@pytest.mark.parametrize("name", ["ppo", "dqn", "sac", "advised"])
def test_a_policy_whose_constructor_fails_acts_as_it_did_from_its_pickle(name, monkeypatch):
    monkeypatch.syspath_prepend(FIXTURES / "lab")
    from fixture_parts import answers

    folder = FIXTURES / "format_2/pickled"
    found = answers(longrein.load(shutil.copytree(folder / name, "pickled")), np.random.default_rng(0))
    np.testing.assert_allclose(found, json.loads((folder / "actions.json").read_text())[name], atol=1e-5)


def test_a_stored_config_follows_a_renamed_class(monkeypatch):
    monkeypatch.setitem(migrations.RENAMED, "longrein.agents.Earlier", "longrein.agents.PPO")
    run = RunDirectory("sweep/0")
    config = Path("sweep/0/config.yaml")
    config.write_text(config.read_text().replace("longrein.agents.PPO", "longrein.agents.Earlier"))
    assert "Earlier" in config.read_text()
    assert longrein.load("sweep/0").evaluate().returns.mean() == run.summary()["eval_return"]
