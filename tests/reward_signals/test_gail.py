"""GAIL imitates its demonstrations, whether their episodes are short or long."""

import numpy as np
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
def test_a_terminal_step_is_paid_for_all_the_steps_after_it(demonstrations):
    overrides = [*small("ppo"), *untuned("Path"), *demonstrations(True), "reward_signal.gail.gamma=0.75"]
    experiment = longrein.build([*overrides, "env.max_episode_steps=20"])
    gail, step = experiment.signals.by_name["gail"], experiment.source.step()
    moves = gail.moves_of(step._replace(terminated=np.array([False, True])))
    logit = gail.body(torch.cat([gail.encoder(moves.observation), torch.eye(2)[moves.action]], 1))[:, 0]
    absorbed = gail.body(torch.cat([gail.encoder(moves.next_observation), torch.zeros(2, 2)], 1))[:, 0]
    torch.testing.assert_close(gail.bonus(moves), logit + torch.tensor([0, 0.75 / 0.25]) * absorbed)


@pytest.mark.xdist_group("gail")
def test_the_raw_reward_keeps_its_sign(demonstrations):
    overrides = [*small("ppo", steps=20), *untuned("Path"), *demonstrations(False), "env.max_episode_steps=20"]
    row = train("run", *overrides, "reward_signal.gail.scaling=none").rows()[-1]
    assert row["reward_signal/gail/raw_reward"] == pytest.approx(row["reward_signal/gail/reward"])
