import json
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import cli, outcome, probe, sabotage, small, train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from longrein.store.directory import RunDirectory

PLAIN = [*small("dqn"), *probe("Noise")]


def longrein(*arguments):
    """wandb keeps a service process and its settings for life, so each use gets an interpreter of its own."""
    return subprocess.run([sys.executable, "-m", "longrein", *arguments], capture_output=True, text=True, check=True)


def read_back(folder):
    command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", folder]
    records = [
        json.loads(line) for line in subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
    ]

    run = next(record["run"] for record in records if "run" in record)
    rows = [record["history"]["item"] for record in records if "history" in record]
    summary = {key: value for record in records for key, value in record.get("summary", {}).get("update", {}).items()}
    return run, run["config"]["update"], rows, summary


def test_each_run_of_a_sweep_has_its_own_wandb_run_and_keeps_it(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))  # as for someone who has never logged in
    for name in ("WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE", "NETRC"):
        monkeypatch.delenv(name, raising=False)
    done = longrein(
        "train", "-m", *PLAIN, "seed=0,1", "agent.double=false,true", "logger=wandb", "hydra.sweep.dir=sweep"
    )
    assert "wandb is offline (not logged in)" in done.stderr and "wandb sync" in done.stdout
    runs = []
    for number in range(4):
        directory = RunDirectory(f"sweep/{number}")
        run, config, rows, summary = read_back(*directory.path.glob("wandb/offline-run-*"))
        assert {key: config[key] for key in directory.config()} == directory.config()
        assert [{key: row[key] for key in row if key[0] != "_"} for row in rows] == directory.rows()
        assert summary["weights_sha256"] == directory.summary()["weights_sha256"]
        runs.append(run)
    assert len({run["run_id"] for run in runs}) == 4 and runs[2]["display_name"] == "agent.double=true seed=0"
    assert runs[0]["run_group"] == runs[1]["run_group"] != runs[2]["run_group"]

    longrein("eval", "sweep/0", "--video", "clip.mp4", "--wandb")
    folders = sorted(Path("sweep/0").glob("wandb/offline-run-*"))
    assert [read_back(folder)[0]["run_id"] for folder in folders] == [runs[0]["run_id"]] * 2
    assert len(list(folders[1].rglob("*.mp4"))) == 1


def test_tensorboard_has_every_row_also_when_it_joins_on_a_resume():
    cli("train", *PLAIN, *sabotage(50), "hydra.run.dir=run")
    assert cli("resume", "run", "logger=tensorboard").code == 0
    events = EventAccumulator("run/tensorboard").Reload().Scalars("buffer/mean_reward")
    rows = RunDirectory("run").rows()
    assert [event.step for event in events] == [row["step"] for row in rows]
    assert [event.value for event in events] == pytest.approx([row["buffer/mean_reward"] for row in rows], rel=1e-5)


def test_a_failing_logger_never_ends_a_run():
    result = cli("train", *PLAIN, "logger._target_=probes.Broken", "hydra.run.dir=run")
    assert result.code == 0 and result.err.count("the server is gone") == 1
    assert outcome(RunDirectory("run")) == outcome(train("plain", *PLAIN))
