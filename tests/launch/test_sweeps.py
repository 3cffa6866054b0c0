import os
import shlex
import signal
from pathlib import Path

import pytest
import yaml
from helpers import cli, outcome, probe, small, start, train, wait_until

from longrein.launch import slurm
from longrein.store.directory import RunDirectory

PLAIN = [*small("dqn", steps=60), *probe("Counter")]
SWEEP = ["train", "-m", *PLAIN, "hydra.sweep.dir=sweep"]


def run(number):
    return RunDirectory(f"sweep/{number}")


def brake():
    return ["logger._target_=probes.Brake", f"logger.until={Path('go').resolve()}", "log.every=2"]


def test_runs_in_one_process_equal_runs_on_their_own_and_are_not_redone():
    assert cli(*SWEEP, "seed=0,1").code == 0
    assert outcome(run(1)) == outcome(train("alone", *PLAIN, "seed=1")) != outcome(run(0))
    assert "Launching 0 of 2" in cli(*SWEEP, "seed=0,1").err
    assert "Launching 1 of 3" in cli(*SWEEP, "seed=0,1,2").err
    assert "holds a sweep" in cli("train", *PLAIN, "hydra.run.dir=sweep").err


def test_one_bad_config_stops_the_sweep_before_anything_is_written():
    result = cli(*SWEEP, "exploration=none,ou", "seed=0,1")
    assert result.code == 2 and "exploration=ou seed=0 and 1 more: " in result.err
    assert not Path("sweep").exists()


def test_a_failed_run_harms_no_other_and_is_all_that_a_resume_launches():
    result = cli(*SWEEP, "env.kwargs.fault=raise,null", "env.kwargs.at=9")
    assert result.code == 1 and "1 of 2 runs did not finish" in result.err and run(1).is_finished()
    line = next(line for line in cli("status", "sweep").out.splitlines() if "failed" in line)
    assert "env.kwargs.fault=raise" in line and "RuntimeError: the motor burnt out" in line
    assert "Launching 1 of 2" in cli("resume", "sweep").err


def test_local_processes_stop_together_and_resume_from_frozen_configs(tmp_path):
    (tmp_path / "conf/exploration").mkdir(parents=True)
    edited = tmp_path / "conf/exploration/mine.yaml"
    edited.write_text("_target_: longrein.exploration.EpsilonGreedy\nepsilon: 0.5")
    mine = ["exploration=mine", "--config-dir", "conf"]
    submitter = start(*SWEEP, *mine, *brake(), "seed=0,1,2", "launcher=local", "launcher.parallelism=2")
    try:
        wait_until(lambda: run(0).rows() and run(1).rows())
        assert "2 running, 1 queued" in cli("status", "sweep").out
        assert "Launching 0 of 3" in cli("resume", "sweep", "launcher.wait=false").err
    finally:
        submitter.terminate()
        submitter.join()
    assert submitter.exitcode == 128 + signal.SIGTERM
    assert "2 interrupted, 1 not started" in cli("status", "sweep").out
    Path("go").touch()
    expected = [outcome(train(f"alone{seed}", *PLAIN, *mine, *brake(), f"seed={seed}")) for seed in range(3)]
    edited.write_text("no longer: [valid")
    assert cli("resume", "sweep", "launcher=null").code == 0
    assert [outcome(run(number)) for number in range(3)] == expected


def test_a_launch_in_the_background_records_a_process_that_is_killed():
    faults = ["env.kwargs.fault=die", "env.kwargs.at=9", "hydra.run.dir=run"]
    result = cli("train", *PLAIN, *faults, "launcher=local", "launcher.wait=false")
    assert result.code == 0 and "longrein status" in result.out
    wait_until(lambda: "killed by SIGKILL" in cli("status", "run").out)


def test_while_squeue_fails_nothing_is_taken_for_dead_or_launched_again(tmp_path, monkeypatch):
    train("sweep/0", *PLAIN).mark("interrupted")
    run(0).job_file.write_text("slurm 7_0")
    Path("squeue").write_text("#!/bin/sh\nexit 1")
    Path("squeue").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "1 unknown" in cli("status", "sweep").out and "squeue does not answer" in cli("resume", "sweep").err


def test_cases_and_params_of_a_sweep_file_give_way_to_the_command_line(tmp_path):
    (tmp_path / "sweep").mkdir()
    cases = [{"agent": "td3", "exploration": "ou,gaussian"}, {"agent.hidden": [4, 4], "agent.lr": "linear(1, 0)"}]
    content = {"cases": cases, "hydra": {"sweeper": {"params": {"seed": "range(9)"}}}}
    (tmp_path / "sweep/mine.yaml").write_text("# @package _global_\n" + yaml.safe_dump(content))
    lines = cli("train", "sweep=mine", "seed=3", "--config-dir", ".", "--dry-run").out.splitlines()
    assert [set(shlex.split(line)[1:]) - {"sweep=mine", "seed=3"} for line in lines[1:-1]] == [
        {"agent=td3", "exploration=ou"},
        {"agent=td3", "exploration=gaussian"},
        {"agent.hidden=[4,4]", "agent.lr='linear(1, 0)'"},
    ]


def test_a_dry_run_shows_the_batch_script_and_values_stay_text():
    settings = [
        "account=my lab; rm x",
        "partition=a,b",
        "time=1-12",
        "pack=2",
        "setup=[module load cuda/12]",
        "qos=1_0",
        "sbatch.ntasks=1",
    ]
    result = cli(*SWEEP, "seed=0,1,2", "launcher=slurm", *(f"launcher.{item}" for item in settings), "--dry-run")
    flags = [
        "account='my lab; rm x'",
        "partition=a,b",
        "time=2160",
        "array=0-1%2",
        "gpus-per-node=1",
        "cpus-per-task=2",
    ]
    flags += ["qos=1_0", "ntasks=1"]
    assert {*(f"#SBATCH --{flag}" for flag in flags), "module load cuda/12"} <= set(result.out.splitlines())
    assert not Path("sweep").exists()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("time=soon", "HOURS:MINUTES"),
        ("memory=16", "16G"),
        ("partiton=a", "launcher.partition?"),
        ("pack=1,2", "whole sweep"),
    ],
)
def test_a_launchers_keys_are_checked(setting, message):
    result = cli(*SWEEP, "launcher=slurm", f"launcher.{setting}", "--dry-run")
    assert result.code == 2 and message in result.err


def test_time_limits_mean_what_they_mean_to_slurm():
    limits = {"90": 90, "1:30": 2, "4:00:00": 240, "2-0": 2880, "1-1:30": 1530, "0-0:10:30": 11}
    assert {limit: slurm._minutes(limit) for limit in limits} == limits


@pytest.mark.parametrize("launch", [["launcher=local", "launcher.parallelism=1"], []])
def test_cancelled_runs_save_themselves_and_go_on_exactly(launch):
    submitter = start(*SWEEP, *brake(), "seed=0,1", *launch, log="log")
    try:
        wait_until(lambda: run(0).rows())
        assert "Stopped: 1 interrupted, 1 not started" in cli("cancel", "sweep").out
        submitter.join(60)
    finally:
        submitter.kill()
    assert submitter.exitcode == 1 and "2 of 2 runs were stopped" in Path("log").read_text()
    assert "Nothing is running" in cli("cancel", "sweep").out
    Path("go").touch()
    assert cli("resume", "sweep", "launcher=null").code == 0 and "cpu (" in cli("status", "sweep").out
    assert outcome(run(0)) == outcome(train("alone", *PLAIN, *brake())) and run(1).is_finished()


def script(*settings):
    result = cli(*SWEEP, "seed=0,1", *settings, "--dry-run")
    assert result.code == 0, result.err
    return result.out


def test_the_batch_script_asks_for_what_the_runs_need():
    plain = script("launcher=slurm", "launcher.pack=2", "launcher.sbatch.gres=lscratch:10")
    assert "wckey" not in plain and "--gpus-per-node=1" in plain and "--cpus-per-task=2 " in plain
    own = script("launcher=slurm", "launcher.sbatch.gpus_per_task=1")
    assert "--ntasks=1" in own and "gpus-per-node" not in own
    theirs = ["signal_delay_s=30", "submitit_folder=logs/%j"]
    theirs = script(
        "hydra/launcher=submitit_slurm", *(f"hydra.launcher.{item}" for item in theirs), "launcher.srun=--mpi=none"
    )
    assert "USR2@30" in theirs and "--mpi=none" in theirs and "logs/%A_%a/" in theirs


def stand_in(name, text):
    Path(name).write_text(f"#!/bin/bash\n{text}")
    Path(name).chmod(0o755)


def test_another_cluster_and_a_limit_on_submitted_jobs(monkeypatch):
    """Both take SLURM's accounting daemon, which the test cluster lacks."""
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_CLUSTERS", "far")
    stand_in("scontrol", "exit 1")
    stand_in("srun", "exit 1")  # submitit only looks for it
    stand_in("squeue", "[ $1 = --clusters=far ] && printf 'CLUSTER: far\\n7_0|PENDING|None\\n7_1|PENDING|None'")
    stand_in(
        "sbatch",
        "text=$(cat ${1/--test-only/-})\n"
        '[[ $text == *--clusters=far* && ! $text =~ array=0-[2-9] ]] && echo "job 7" && exit\n'
        "echo QOSMaxSubmitJobPerUserLimit >&2; exit 1",
    )
    refused = cli(*SWEEP, "seed=range(5)", "launcher=slurm", "launcher.wait=false")
    assert refused.code == 1 and "room for 2 jobs" in refused.err and "launcher.pack=3" in refused.err
    assert cli("resume", "sweep", "launcher.pack=3").code == 0
    monkeypatch.delenv("SLURM_CLUSTERS")
    assert "5 queued" in cli("status", "sweep").out and "Launching 0 of 5" in cli("resume", "sweep").err


def test_a_mount_without_locks_gives_a_warning(monkeypatch):
    def refuse(*arguments):
        raise OSError(524, "Unknown error 524")

    monkeypatch.setattr("fcntl.flock", refuse)
    assert "has no locks" in cli("train", *PLAIN, "hydra.run.dir=run").err and RunDirectory("run").is_finished()
