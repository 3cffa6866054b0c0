"""Against a real SLURM: the test cluster of .ci/slurm.sh. A job in its partition `urgent` preempts the others."""

import os
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest
import torch
from helpers import cli, outcome, probe, small, start, train, wait_until

from longrein.status import slurm_queue
from longrein.store.directory import RunDirectory
from longrein.store.study_record import StudyRecord


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def queue():
    return slurm_queue.entries([os.getuid()])


def has_test_cluster():
    conf = Path(os.environ.get("SLURM_CONF", "/nowhere"))
    return (
        conf.is_file() and "ClusterName=test\n" in conf.read_text() and shutil.which("sbatch") and queue() is not None
    )


pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not has_test_cluster(), reason="needs the SLURM test cluster that .ci/slurm.sh starts"),
    pytest.mark.xdist_group("slurm"),
]

SWEEP = "a swéép"


@pytest.fixture
def slow():
    """Runs that crawl until the file `go` exists."""
    brake = ["logger._target_=probes.Brake", f"logger.until={Path('go').resolve()}", "log.every=2"]
    yield [*small("dqn", steps=400), *probe("Noise"), *brake]
    for job in {job_of(number) for number in range(6) if run(number).job_file.exists()}:
        subprocess.run(["scancel", job], check=False)


def run(number):
    return RunDirectory(f"{SWEEP}/{number}")


def job_of(number):
    return run(number).job_file.read_text().split()[1]


def restarts(number):
    return run(number).log_file.read_text().count("Resuming")


def test_preemption_and_the_time_limit_change_no_bit(slow):
    launch = ["launcher=slurm", "launcher.pack=2", f"hydra.sweep.dir={SWEEP}"]
    submitter = start("train", "-m", *slow, "env.workers=1,0", "seed=0,1", *launch, log="log")
    try:
        wait_until(lambda: all(run(number).rows() for number in range(4)))
        assert "gpu:1" in slurm("scontrol", "show", "job", job_of(0)) and job_of(0) == job_of(1) != job_of(2)
        slurm("sbatch", "--partition=urgent", "--gpus-per-node=1", "--output=/dev/null", "--wrap=sleep 1")
        preempted = wait_until(lambda: [n for n in (0, 2) if run(n).summary()["status"] == "interrupted"])[0]
        slurm("scancel", "--signal=USR2", job_of(2 - preempted))
        wait_until(lambda: all(run(number).summary()["status"] == "interrupted" for number in range(4)))
        Path("go").touch()
        submitter.join(200)
    finally:
        submitter.kill()
    assert submitter.exitcode == 0, Path("log").read_text()
    assert [restarts(number) for number in range(4)] == [1] * 4
    expected = [outcome(train(f"alone{seed}", *slow, f"seed={seed}")) for seed in (0, 1)]
    assert [outcome(run(number)) for number in range(4)] == expected * 2


def test_a_preempted_job_on_two_nodes_ends_on_the_bits_of_two_processes(slow, monkeypatch):
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    launch = ["launcher=slurm", "launcher.partition=pair", "launcher.nodes=2", "launcher.gpus=0"]
    submitter = start("train", *slow, "processes=2", *launch, f"hydra.run.dir={SWEEP}/0", log="log")
    try:
        wait_until(lambda: run(0).rows())
        assert {"NodeList=first,second", "NumTasks=2"} <= set(slurm("scontrol", "show", "job", job_of(0)).split())
        slurm("sbatch", "--partition=urgent", "--exclusive", "--output=/dev/null", "--wrap=sleep 1")
        wait_until(lambda: run(0).summary()["status"] == "interrupted")
        Path("go").touch()
        submitter.join(200)
    finally:
        submitter.kill()
    assert submitter.exitcode == 0 and restarts(0) == 1, Path("log").read_text()
    assert outcome(run(0)) == outcome(train("alone", *slow, "processes=2"))


def test_a_failing_run_in_a_packed_job_of_hydras_own_launcher(monkeypatch):
    monkeypatch.setenv("SLURM_CPU_BIND", "mask_cpu:0xF0000")  # as inside another allocation
    faults = [*small("dqn"), *probe("Counter", at=9), "env.kwargs.fault=raise,null"]
    theirs = ["hydra/launcher=submitit_slurm", "hydra.launcher.timeout_min=30", "hydra.launcher.gpus_per_node=1"]
    result = cli("train", "-m", *faults, *theirs, "launcher.pack=2", f"hydra.sweep.dir={SWEEP}")
    assert result.code == 1 and "the motor burnt out" in result.out and run(1).is_finished()
    assert "in step" in run(0).log_file.read_text()
    wait_until(lambda: not queue()[job_of(0)].active)
    assert {"JobState=FAILED", "TimeLimit=00:30:00"} <= set(slurm("scontrol", "show", "job", job_of(0)).split())


def test_jobs_outlive_a_killed_submitter_and_waiting_outlives_no_job(slow):
    submitter = start("train", "-m", *slow, "seed=0,1", "launcher=slurm", f"hydra.sweep.dir={SWEEP}")
    try:
        wait_until(lambda: run(0).rows() and run(1).rows())
    finally:
        submitter.kill()
    assert "Launching 0 of 2" in cli("resume", SWEEP, "launcher.wait=false").err
    slurm("scontrol", "requeue", job_of(0))
    slurm("scancel", "--signal=KILL", job_of(1))
    wait_until(lambda: not queue()[job_of(1)].active)
    assert not {"running", "finished"} & set(cli("status", run(1).path).out.split())

    killed = job_of(1)
    submitter = start("resume", SWEEP, log="log")
    try:
        wait_until(lambda: job_of(1) != killed)
        slurm("scancel", job_of(1))
        Path("go").touch()
        submitter.join(120)
    finally:
        submitter.kill()
    assert submitter.exitcode == 1 and "CANCELLED" in Path("log").read_text()
    assert restarts(0) == 1 and outcome(run(0)) == outcome(train("alone", *slow))


def test_a_refused_submission_can_be_corrected(slow):
    result = cli("train", *slow, "launcher=slurm", "launcher.partition=nowhere", f"hydra.run.dir={SWEEP}/0")
    assert result.code == 1 and "invalid partition" in result.err.lower()
    later = ["launcher.partition=gpu", "launcher.wait=false", "launcher.sbatch.hold=true"]
    assert cli("resume", run(0).path, *later).code == 0
    assert "1 queued" in (status := cli("status", SWEEP).out) and "JobHeld" in status


def test_variables_small_arrays_two_gpus_and_cancelling(slow, monkeypatch):
    """The cluster's arrays hold two jobs, and its node has room for one of these three."""
    hostile = {"SQUEUE_PARTITION": "urgent", "SQUEUE_NAMES": "other", "SCANCEL_NAME": "other", "SBATCH_WAIT": "1"}
    hostile |= {"SBATCH_PARTITION": "nowhere", "SBATCH_TIMELIMIT": "1", "SBATCH_GPUS": "9", "SBATCH_ARRAY_INX": "0"}
    for name, value in (hostile | {"SBATCH_NO_REQUEUE": "1", "SBATCH_ACCOUNT": "mine"}).items():
        monkeypatch.setenv(name, value)
    launch = ["launcher=slurm", "launcher.partition=gpu", "launcher.gpus=2", "launcher.pack=2", "launcher.wait=false"]
    assert cli("train", "-m", *slow, "seed=range(6)", *launch, f"hydra.sweep.dir={SWEEP}").code == 0
    wait_until(lambda: run(0).rows() and run(1).rows())
    assert len({job_of(number).partition("_")[0] for number in range(6)}) == 2
    shown = set(slurm("scontrol", "show", "job", job_of(0)).split())
    assert {"TimeLimit=04:00:00", "Requeue=1", "Account=mine", "Partition=gpu"} <= shown
    assert "2 running" in (status := cli("status", SWEEP).out) and "4 queued" in status
    assert "Launching 0 of 6" in cli("resume", SWEEP).err
    paths = {str(run(number).path) for number in (0, 1)}
    workers = [each for each in psutil.process_iter(["cmdline"]) if paths.intersection(each.info["cmdline"] or ())]
    assert sorted(each.environ()["CUDA_VISIBLE_DEVICES"] for each in workers) == ["0", "1"]

    assert "Stopped: 4 not started, 2 interrupted" in cli("cancel", SWEEP).out
    assert not any(queue()[job_of(number)].active for number in range(6) if job_of(number) in queue())
    Path("go").touch()
    assert cli("resume", SWEEP, "launcher=null").code == 0
    assert restarts(1) == 1 and outcome(run(1)) == outcome(train("alone", *slow, "seed=1"))


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a PyTorch that cannot use the job's GPU")
def test_a_job_whose_gpu_cannot_be_used_fails():
    result = cli("train", *small("dqn"), "device=auto", "launcher=slurm", "hydra.run.dir=run")
    assert result.code == 1 and "This job has a GPU" in result.out and not RunDirectory("run").rows()
    assert "Install PyTorch's wheel" in RunDirectory("run").summary()["error"]


def test_a_study_outlives_its_submitter(slow):
    grid = ["hydra/sweeper=optuna", "hydra/sweeper/sampler=grid", "agent.target_every=3,5,8", "hydra.sweeper.rungs=1"]
    command = ["train", "-m", *slow, "steps=60", "eval.every=20", *grid, "hydra.sweeper.test_seeds=0", "launcher=slurm"]
    submitter = start(*command, f"hydra.sweep.dir={SWEEP}", log="log")
    try:
        wait_until(lambda: run(2).job_file.exists())
    finally:
        submitter.kill()
    submitter.join()
    before, jobs = StudyRecord.read(Path(SWEEP)), [job_of(number) for number in range(3)]
    assert before.ranked(0) and not before.winner
    Path("go").touch()
    result = cli("resume", SWEEP)
    after = StudyRecord.read(Path(SWEEP))
    assert result.code == 0 and sorted(trial.state for trial in after.trials) == ["finished", "pruned", "pruned"]
    assert all(after.trials[trial.number].values[0] == trial.values[0] for trial in before.ranked(0))
    for number, job in enumerate(jobs):  # None was launched or begun again, but for the winner's promotion.
        assert (job_of(number) != job) == restarts(number) == (number == after.winner.number)
    alone = train("alone", *slow, "steps=60", "eval.every=20", *after.winner.overrides)
    assert outcome(run(after.winner.number)) == outcome(alone)
