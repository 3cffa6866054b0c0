"""What the launchers leave alone: flags that a cluster rejects, the GPUs, and the user's files."""

import os
import re
from pathlib import Path

import pytest
from helpers import cli, probe, small, wait_until

from longrein.store import locks
from longrein.store.directory import RunDirectory

PLAIN = [*small("dqn", steps=8), *probe("Counter")]
SWEEP = ["train", "-m", *PLAIN, "hydra.sweep.dir=sweep"]


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")

    def make(name, text):
        Path(name).write_text(f"#!/bin/bash\n{text}")
        Path(name).chmod(0o755)

    return make


def flags(script):
    return set(re.findall(r"^#SBATCH --([\w-]+)", script, re.MULTILINE))


def test_every_flag_of_the_batch_script_can_be_left_out(stand_in):
    stand_in("scontrol", "exit 1")
    command = [*SWEEP, "seed=0,1", "launcher=slurm", "--dry-run"]
    ours = flags(cli(*command).out)
    assert {"mem", "cpus-per-task", "gpus-per-node", "nodes", "time", "signal", "array", "open-mode"} < ours
    bare = cli(*command, *(f"launcher.sbatch.{flag}=false" for flag in ours))
    assert bare.code == 0 and not flags(bare.out) and "cpus-per-task" not in bare.out
    assert flags(cli(*command, "launcher.sbatch.mem=null").out) == ours - {"mem"}
    assert "launcher.memory has no effect" in cli(*command, "launcher.sbatch.mem=false", "launcher.memory=8G").err


def test_a_sweep_that_a_cluster_rejects_for_its_memory_is_submitted_without(stand_in):
    for name in ("scontrol", "squeue", "srun"):
        stand_in(name, "exit 0")
    stand_in("sbatch", "grep -q -e --mem $1 && { echo 'no --mem here' >&2; exit 1; }; cp $1 accepted; echo job 7")
    refused = cli(*SWEEP, "seed=0,1", "launcher=slurm", "launcher.wait=false")
    assert refused.code == 1 and "launcher.sbatch.mem=false" in refused.err
    assert cli("resume", "sweep", "launcher.sbatch.mem=false").code == 0
    assert {"array", "time", "gpus-per-node"} < flags(Path("accepted").read_text())


@pytest.mark.parametrize(
    ("visible", "device", "at_once"),
    [
        ("0", "auto", 3),
        ("0,2", "auto", 6),
        ("GPU-c", "auto", 10),
        ("1,2", "auto", 2),
        ("1,2", "cuda:1", 10),
        ("MIG-a", "auto", 1),
    ],
)
def test_the_local_launcher_fits_runs_on_the_gpus_without_using_them(visible, device, at_once, stand_in, monkeypatch):
    gpus = ["0, GPU-a1, 7000, Default", "1, GPU-b1, 40000, Exclusive_Process", "2, GPU-c1, 20000, Default"]
    stand_in("nvidia-smi", "\n".join(f"echo {line}" for line in gpus))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr("longrein.launch.local.cores_here", lambda: 32)
    monkeypatch.setattr("longrein.launch.local._PROCESS_BYTES", 1)
    monkeypatch.setattr("torch.cuda.device_count", lambda: len(visible.split(",")))
    monkeypatch.setattr("torch.cuda._lazy_init", lambda: pytest.fail("The launcher has opened CUDA."))
    assert (
        f" {at_once} at a time" in cli(*SWEEP, "launcher=local", "seed=range(11)", f"device={device}", "--dry-run").out
    )


def test_a_launch_logs_beside_the_users_files():
    run = RunDirectory("run")
    run.path.mkdir()
    mine = [run.path / name for name in ("launcher.log", "output.log", "launcher.json")]
    for path in mine:
        path.write_text("{}")
    command = ["train", *PLAIN, "launcher=local", "launcher.wait=false", "hydra.run.dir=run"]
    assert "launcher.json was not written by Longrein" in cli(*command).err
    mine.pop().unlink()
    assert "launcher_2.log" in cli(*command).err
    wait_until(lambda: run.is_finished() and not locks.is_held(run.path / ".launch.lock"))
    assert [path.read_text() for path in mine] == ["{}"] * 2 and "Training" in (run.path / "output_2.log").read_text()
