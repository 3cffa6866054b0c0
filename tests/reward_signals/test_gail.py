"""GAIL imitates its demonstrations, whether their episodes are short or long."""

import math

import pytest
import torch
from helpers import cli, small, train
from untuned import untuned

import longrein

QUICK = ["agent.hidden=[16]", "eval.every=0", "eval.episodes=1", "env.max_episode_steps=20", "device=cpu"]
PPO = ["agent=ppo", "steps=3072", "buffer.length=16", "agent.epochs=4", "agent.lr=linear(1e-2,0)"]
DQN = ["agent=dqn", "steps=1200", "buffer.warmup=200", "buffer.batch_size=32", "agent.target_every=10"]
DQN += ["agent.lr=linear(1e-2,0)"]


@pytest.fixture(scope="module")
def demonstrations(tmp_path_factory):
    """By whether they go to the end of the path at once, or never."""
    folder = tmp_path_factory.mktemp("demonstrations")
    for goal, best in ((True, 1), (False, 20)):
        expert = train(folder / f"expert_{goal}", *QUICK, *PPO, "steps=1536", *untuned("Path", goal=goal))
        assert expert.summary()["eval_return"] == best
        assert cli("collect", expert.path, "--episodes", 10, "--out", folder / str(goal)).code == 0
    return lambda goal: ["reward_signal=[gail]", f"reward_signal.gail.dataset={folder / str(goal)}"]


@pytest.mark.xdist_group("gail")
@pytest.mark.parametrize(("goal", "length"), [(True, 4), (False, 20)])
@pytest.mark.parametrize("agent", [PPO, DQN], ids=["ppo", "dqn"])
def test_episodes_get_as_long_as_those_shown(agent, goal, length, demonstrations):
    run = train("run", *QUICK, *agent, *untuned("Path", goal=goal), *demonstrations(goal), "reward_signal.gail.lr=3e-3")
    assert run.rows()[-1]["eval/length"] == length


@pytest.mark.xdist_group("gail")
def test_a_step_earns_what_an_ideal_discriminator_pays_for_it_beyond_the_absorbing_state(demonstrations):
    overrides = [*small("ppo"), *untuned("Path"), *demonstrations(True), "reward_signal.gail.gamma=0.75"]
    experiment = longrein.build([*overrides, "env.max_episode_steps=20"])
    gail = experiment.signals.by_name["gail"]
    moves = gail.moves_of(experiment.source.step())
    logit = gail.body(torch.cat([gail.encoder(moves.observation), torch.eye(2)[moves.action]], 1))[:, 0]
    # The demonstrations end every 4 steps, and the agent every 12. Each termination is followed by 3 discounted steps.
    gail.recent[:] = torch.tensor([0.75, 11])
    expert, own = 4 / (4 + 3), 12 / (12 + 3)  # their shares of real steps
    torch.testing.assert_close(gail.bonus(moves), logit + math.log(expert / own) - math.log((1 - expert) / (1 - own)))


@pytest.mark.xdist_group("gail")
def test_the_raw_reward_keeps_its_sign(demonstrations):
    overrides = [*small("ppo", steps=20), *untuned("Path"), *demonstrations(False), "env.max_episode_steps=20"]
    row = train("run", *overrides, "reward_signal.gail.scaling=none").rows()[-1]
    assert row["reward_signal/gail/raw_reward"] == pytest.approx(row["reward_signal/gail/reward"])


def test_episodes_of_one_step_are_imitated():
    """The absorbing state lasts 99 times as long as the one action, so any noise in its reward would drown that."""
    sign = [*QUICK, *PPO, "steps=1536", *untuned("Sign"), "eval.episodes=20"]
    assert train("expert", *sign).summary()["eval_return"] == 1
    assert cli("collect", "expert", "--episodes", 20, "--out", "data").code == 0
    imitating = ["reward_signal=[gail]", "reward_signal.gail.dataset=data", "reward_signal.gail.lr=3e-3"]
    for seed in range(3):
        assert train(str(seed), *sign, *imitating, f"seed={seed}").summary()["eval_return"] == 1
