from types import SimpleNamespace

import pytest
import torch
from helpers import crowd, train

import longrein

QUIET = ["eval.every=0", "device=cpu", "compile=false"]


@pytest.mark.parametrize(("agent", "best"), [("qmix", 8), ("vdn", 7)])
def test_only_qmix_finds_the_best_play_in_the_two_step_game(agent, best):
    assert train("run", f"agent={agent}", "env=two_step_game", *QUIET).summary()["eval_return"] == best


def test_two_groups_learn_to_talk():
    settings = ["steps=4000", "buffer.length=16", "agent.epochs=4", "agent.lr=0.01", "agent.entropy_bonus=0.05"]
    assert (
        train("run", "agent=mappo", *crowd("Relay"), *settings, *QUIET, "eval.episodes=30").summary()["eval_return"]
        == 1
    )


@pytest.mark.parametrize("agent", ["maddpg", "masac"])
def test_a_critic_of_joint_actions_teaches_each_agent_its_part(agent):
    settings = ["steps=3200", "agent.hidden=[32,32]", "agent.lr=5e-3", "buffer.batch_size=64", "eval.episodes=50"]
    settings += ["buffer.warmup=200", "exploration.random_steps=200"]
    assert (
        train("run", f"agent={agent}", *crowd("Sum"), *settings, *QUIET).summary()["eval_return"] > -0.15
    )  # Doing nothing gets -0.53.


def test_a_team_goes_on_after_one_of_its_agents_has_left():
    """Two teams of three, in which the first agent is terminated. In the first team the second agent plays on."""
    overrides = ["agent=vdn", *crowd(), "reward_signal.extrinsic.normalize=false", "reward_signal.extrinsic.gamma=0.5"]
    agent = longrein.build([*overrides, *QUIET]).agent

    def column(*values):
        return torch.tensor(values)[:, None]

    batch = SimpleNamespace(
        mask=column(1, 1, 0, 1, 0, 0) > 0,
        terminated=column(1, 0, 0, 1, 0, 0) > 0,
        columns={"goes_on": column(0, 1, 0, 0, 0, 0) > 0},
    )
    values, following, rewards = (
        column(1.0, 2, 99, 6, 99, 99),
        column(99.0, 12, 99, 99, 99, 99),
        column(3.0, 6, 99, 3, 99, 99),
    )
    value, target, _ = agent.regression(batch, values, following, rewards, None)
    assert value.ravel().tolist() == [3 / 3, 6 / 3]
    assert target.ravel().tolist() == [(3 + 6 + 0.5 * 12) / 3, 3 / 3]


def test_the_mixer_never_falls_when_an_agents_value_rises():
    mixer = longrein.build(["agent=qmix", *crowd(), *QUIET]).agent.mixing_network
    values = (10 * torch.randn(200, 3, 1)).requires_grad_()
    (slopes,) = torch.autograd.grad(mixer(values, torch.randn(200, 1)).sum(), values)
    assert (slopes >= 0).all() and slopes.std() > 0
