"""Whole runs on two processes, which are stopped, killed and hung."""

import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from helpers import apart, checked, cli, contents, outcome, probe, small, start, train, wait_until

import longrein
from longrein.store.directory import RunDirectory

RUN = [
    *small("dqn", steps=200),
    *["processes=2", "env=gym", "env.id=arena:Arena", "hook.hazard._target_=probes.Hazard", "eval.every=100"],
    *["network.memory=gru", "network.memory_size=4", "network.memory_span=2", "network.burn_in=1"],
    *["reward_signal=[extrinsic,rnd,cost]", "reward_signal.rnd.hidden=[4]", "reward_signal.cost.key=effort"],
    *["reward_signal.cost.limit=0.5", "reward_signal.cost.update_every=4"],
]
with_the_whole_run = pytest.mark.xdist_group("ranks")


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return train(tmp_path_factory.mktemp("whole"), *RUN)


def stopped(step, rank, event, *command):
    """The exit code and the output of a command in which something happens to a rank."""
    Path(f"{step}.{rank}").write_text(event)
    Path("log").unlink(missing_ok=True)
    return apart(*command, log="log"), Path("log").read_text()


@with_the_whole_run
def test_the_ranks_have_their_own_experience_and_one_set_of_metrics(whole):
    first, second = (longrein.open(whole.path, rank=rank) for rank in (0, 1))
    assert first.buffer.storage.capacity == second.buffer.storage.capacity == 32
    assert (first.buffer.storage.columns["reward"] != second.buffer.storage.columns["reward"]).all()
    assert first.learned_tensors().keys() == second.learned_tensors().keys()
    assert all(tensor.equal(second.learned_tensors()[name]) for name, tensor in first.learned_tensors().items())
    assert first.signals.by_name["cost"].strength == second.signals.by_name["cost"].strength != 0
    last = whole.rows()[-1]
    assert (last["step"], last["updates"]) == (200, len(range(20, 201, 4))) and last["buffer/size"] == 64
    assert last["episode/count"] == first.source.episodes + second.source.episodes


@pytest.mark.slow
@with_the_whole_run
def test_whatever_happens_to_a_rank_the_run_ends_on_the_same_bits(whole):
    code, said = stopped(40, 1, "SIGTERM", "train", *RUN, "hydra.run.dir=run")
    assert code == 143 and "Saved at step" in said
    before = contents("run")
    refusal = cli("resume", "run", "processes=1")
    assert refusal.code == 2 and "processes" in refusal.err and contents("run") == before

    run, step = RunDirectory("run"), RunDirectory("run").summary()["steps"] + 4
    for rank, event, cause in (
        (1, "SIGKILL", "Rank 1 was killed by SIGKILL"),
        (1, "raise", "Rank 1 failed: ZeroDivisionError"),
        (1, "hold", "has not answered within processes_timeout=4 seconds"),
    ):
        code, said = stopped(step, rank, event, "resume", "run", f"processes_timeout={4 if event == 'hold' else 600}")
        assert code == 1 and cause in said and cause in run.summary()["error"], said

    Path(f"{step}.1").write_text("hold")
    leader = start("resume", "run", "processes_timeout=600")
    try:
        wait_until(lambda: run.summary()["status"] == "running")
        (follower,) = psutil.Process(leader.pid).children()
    finally:
        leader.kill()
    wait_until(lambda: not follower.is_running() or follower.status() == psutil.STATUS_ZOMBIE, 10)
    Path(f"{step}.1").unlink()
    assert cli("resume", "run").code == 0 and outcome(run) == outcome(whole)
    assert len(list(run.path.glob("checkpoint*"))) == 2


@pytest.mark.slow
@with_the_whole_run
def test_torchrun_gives_the_same_bits(whole):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    torchrun += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "-m", "longrein"]
    result = subprocess.run(
        [*torchrun, "train", *RUN, "hydra.run.dir=run"], capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0 and result.stdout.count("Finished") == 1, result.stderr
    assert outcome(RunDirectory("run")) == outcome(whole)


def test_a_rare_cost_counts_as_measured_if_any_rank_has_met_it():
    cost = ["reward_signal=[extrinsic,cost]", "reward_signal.cost.limit=1", "reward_signal.cost.rare=true"]
    env = [*probe("Noise"), "env.wrappers=[{_target_:probes.OnlyInRankOne}]"]
    run = train("run", *small("a2c", steps=100), *env, *cost, "processes=2")
    assert any(row.get("episode/cost") for row in run.rows())
    assert not run.summary()["caveats"] and run.summary()["eval_cost"] == 0


@pytest.mark.slow
def test_a_compiled_run_learns_what_the_eager_one_does():
    overrides = [*small("a2c", steps=100), *probe("Noise"), "processes=2", "eval.every=0"]
    runs = [train(name, *overrides, f"compile={name}") for name in ("false", "true")]
    eager, compiled = (longrein.open(run.path).learned_tensors() for run in runs)
    assert "eager" not in runs[1].log_file.read_text()
    assert all(tensor.allclose(compiled[name], atol=1e-4) for name, tensor in eager.items())


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        ("agent=ppo env.num_envs=3", "env.num_envs=4"),
        ("agent=ppo agent.batch_size=33", "agent.batch_size=34"),
        ("agent=sac env.num_envs=2 buffer.batch_size=33", "buffer.batch_size=34"),
        ("agent=sac env.num_envs=2 buffer.capacity=9001", "buffer.capacity=9002"),
        ("agent=crossq env.num_envs=2", "has a batch norm"),
        ("agent=ppo agent._target_=methods.WithTorchAdam", "would not average its gradients"),
        ("agent=ppo processes=1 processes_timeout=5", "no effect with one process"),
    ],
)
def test_what_would_not_be_the_same_experiment_is_refused(overrides, said):
    with pytest.raises(longrein.ConfigError, match=said):
        checked(["processes=2", *overrides.split()])
