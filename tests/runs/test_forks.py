import shutil
from pathlib import Path

import pytest
import torch
from helpers import cli, contents, crowd, kind_for, outcome, probe, small, train

import longrein
from longrein.store.directory import RunDirectory

DQN = [*small("dqn"), *probe("Noise"), "agent.lr=0.01"]
PAUSE = "checkpoint.pause_at=60"


def fork(parent, *overrides, out="fork"):
    result = cli("fork", parent, "--out", out, *overrides)
    assert result.code == 0, result.err
    return RunDirectory(out)


def learned(run):
    return torch.cat([each.flatten() for each in longrein.open(run).agent.policy.parameters()])


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    return train(tmp_path_factory.mktemp("parent"), *DQN, PAUSE).path


@pytest.mark.parametrize(
    "overrides",
    [
        [*small("ppo"), *probe("Noise"), "reward_signal=[extrinsic,rnd]", "reward_signal.rnd.hidden=[4]"],
        [*small("sac"), *probe("Noise", action=kind_for("sac")), "exploration=ou", "buffer=prioritized"],
        [*small("mappo"), *crowd(names="sides", noisy=True), "env.opponent=pool", "env.pool_every=20"],
        pytest.param([*DQN, "processes=2"], marks=pytest.mark.slow),
    ],
    ids=["ppo", "sac", "a pool", "two processes"],
)
def test_a_fork_with_no_change_ends_on_the_bits_of_the_run_that_went_on(overrides):
    before = contents(train("parent", *overrides, PAUSE).path)
    child = fork("parent")
    assert contents(Path("parent").resolve()) == before
    assert cli("resume", "parent").code == 0 and outcome(child) == outcome(RunDirectory("parent"))
    (entry,) = child.record()["forks"]
    assert (entry["parent"], entry["step"], entry["after"]) == ("../parent", 60, [])
    assert entry["parent_id"] == RunDirectory("parent").record()["id"] != child.record()["id"]


def test_a_pause_changes_no_bit(parent):
    assert outcome(fork(parent)) == outcome(train("whole", *DQN))


@pytest.mark.parametrize(
    "change",
    [
        "agent.lr=0.001",
        "agent.target_every=2",
        "agent.double=true",
        "agent.max_grad_norm=1e-4",
        "buffer.batch_size=4",
        "buffer.n_step=2",
        "buffer.train_every=6",
        "exploration.epsilon=1",
        "reward_signal.extrinsic.gamma=0.5",
    ],
)
def test_a_changed_setting_takes_effect_from_the_fork_on(change, parent, unchanged):
    child = fork(parent, change)
    assert not torch.equal(learned(child.path), learned(unchanged.path))
    assert [row for row in outcome(child)[1] if row["step"] <= 60] == outcome(RunDirectory(parent))[1]
    assert child.summary()["exact"]


@pytest.fixture(scope="module")
def unchanged(parent, tmp_path_factory):
    return fork(parent, out=tmp_path_factory.mktemp("unchanged"))


def test_the_new_learning_rate_is_the_one_in_use(parent):
    assert fork(parent, "agent.lr=0.003").rows()[-1]["agent/lr"] == pytest.approx(0.003)


def test_a_finished_run_is_forked_with_more_steps(unchanged):
    assert "needs more steps" in cli("fork", unchanged.path, "--out", "fork").err
    assert fork(unchanged.path, "steps=160").summary()["steps"] == 160


@pytest.mark.parametrize(
    "change",
    [
        "seed=1",
        "agent.hidden=[9]",
        "buffer.capacity=32",
        "env.num_envs=4",
        "agent=ppo",
        "buffer.warmup=30",
        "network.norm=layer",
    ],
)
def test_a_setting_that_cannot_change_is_refused(change, parent):
    result = cli("fork", parent, "--out", "fork", change)
    assert result.code == 2 and change.partition("=")[0] in result.err and not Path("fork").exists()


def test_a_fork_outlives_its_parent_and_replaces_no_run(parent, unchanged):
    shutil.copytree(parent, "parent")
    assert "is a run already" in cli("fork", "parent", "--out", unchanged.path).err
    fork("parent", "checkpoint.pause_at=90")
    shutil.rmtree("parent")
    assert cli("resume", "fork").code == 0 and outcome(RunDirectory("fork")) == outcome(unchanged)


def test_a_report_draws_a_fork_from_where_it_branched(parent):
    fork(parent, "agent.lr=0.001", out="runs/fork")
    train("runs/from the start", *DQN, "agent.lr=0.001")
    assert cli("report", "runs", "--metric", "agent/loss").code == 0
    steps = {}
    for line in Path("runs/report/curves.csv").read_text().splitlines()[1:]:
        steps.setdefault("fork" in line, []).append(float(line.split(",")[-6]))
    assert steps[True][0] == 56 > steps[False][0] and steps[True][-1] == steps[False][-1] == 120


def test_a_fork_that_is_not_evaluated_does_not_keep_its_parents_score(parent):
    assert RunDirectory(parent).summary()["eval_return"] is not None
    assert fork(parent, "eval.episodes=0", "eval.every=0").summary()["eval_return"] is None


@pytest.mark.parametrize("change", ["peak=0.1", "eval.at_start=true", "checkpoint.pause_at=30", "groups.agent=ppo"])
def test_a_change_without_effect_is_refused(change):
    train("parent", *DQN, "+peak=0.01", "agent.lr=linear(${peak},0)", PAUSE)
    assert "no effect" in cli("fork", "parent", "--out", "fork", change).err and not Path("fork").exists()


def test_one_groups_setting_can_change():
    train("parent", *small("ppo"), *crowd(names="two"), "agent.lr=0.01", PAUSE)
    last = fork("parent", "env.groups.wasp.agent.lr=0.5").rows()[-1]
    assert (last["agent/bee/lr"], last["agent/wasp/lr"]) == pytest.approx((0.01, 0.5))
    assert RunDirectory("fork").record()["forks"][0]["before"] == ["env.groups.wasp.agent.lr=0.01"]
