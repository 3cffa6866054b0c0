"""The metrics that say why a run is not learning, and PPO's limits on the KL divergence."""

import numpy as np
import pytest
import torch
from helpers import (
    AGENTS,
    COMBINED,
    assert_resumes_in_memory,
    context,
    finish,
    kind_for,
    probe,
    small,
    train,
    trained,
    weights,
)
from torch import nn
from untuned import untuned

import longrein
from longrein.agents.diagnostics import dormant_share, value_fit
from longrein.core.heads import Heads
from longrein.networks import Optimizer
from longrein.networks.critics import Critics
from longrein.networks.torch_optimizer import TorchOptimizer


@pytest.mark.parametrize("agent", [*AGENTS, *COMBINED])
def test_each_agent_logs_what_applies_to_it(agent, setting):
    row = train("run", *setting(agent, steps=48), "log.every=24", "eval.every=0").rows()[-1]
    of_critics = {"agent/explained_variance", "agent/value_loss/extrinsic"}
    of_critics |= {"eval/predicted_return", "eval/discounted_return"}
    assert of_critics & row.keys() == (set() if agent in ("reinforce", "bc", "dt") else of_critics)
    assert row["agent/grad_norm"] > 0 and row["agent/lr"] >= 0 and ("agent/dormant" in row) == (agent != "dt")


@pytest.mark.parametrize("agent", ["ppo", "rainbow", "xqc", "droq"])
def test_measuring_changes_no_weight(agent, setting):
    often, once = (train(str(every), *setting(agent, steps=48), f"log.every={every}") for every in (2, 1000))
    assert often.summary()["weights_sha256"] == once.summary()["weights_sha256"]


def test_explained_variance_and_value_losses_by_hand():
    rng = np.random.default_rng(0)
    values, target = rng.normal(size=(2, 7, 2)), rng.normal(size=(7, 2))
    heads, share = Heads([0.9, 0.9], [1, 0.5], names=["a", "b"]), torch.tensor([0.2] * 5 + [0.0] * 2)
    found = value_fit(torch.tensor(values).float(), torch.tensor(target).float(), share, heads)
    error = (target - values)[:, :5]
    expected = 1 - np.var(error.mean(0) @ [1, 0.5]) / np.var(target[:5] @ [1, 0.5])
    assert list(found) == ["explained_variance", "value_loss/a", "value_loss/b"]
    assert [each.item() for each in found.values()] == pytest.approx([expected, *(error**2).mean((0, 1))], rel=1e-5)
    assert value_fit(torch.rand(7, 1), torch.full((7, 1), 0.3), None, Heads())["explained_variance"] == 0


def test_dormant_units_are_counted_in_convolutions_and_in_stacked_critics():
    convolution, critics = nn.Sequential(nn.Conv2d(1, 4, 2), nn.ReLU()), Critics(2, 3, [3], 1, "relu")
    convolution[0].bias.data[:] = torch.tensor([9, 9, 9, -9])
    critics.biases[0].data[:, 0] = torch.tensor([[9, -9, -9], [9, 9, -9]])
    x = torch.rand(5, 1, 3, 3)
    assert dormant_share(lambda: (convolution(x), critics(x[:, 0, 0, :2], x[:, 0, 0, 2:].tanh())), critics) == 0.4


def test_a_run_counts_the_dormant_units_of_actor_and_critic(setting):
    experiment = longrein.build([*setting("a2c", steps=20), "agent.activation=relu"])
    experiment.agent.policy.head.layers[0].bias.data[:] = 100
    experiment.agent.critic.layers[0].bias.data[:] = torch.tensor([100] * 2 + [-100] * 6)
    assert finish(experiment).agent.metrics()["dormant"] == 6 / 16


@pytest.mark.parametrize("recipe", [None, "torch.optim.SGD"])
def test_the_gradient_norm_is_that_before_clipping(recipe):
    weight, recipes = nn.Parameter(torch.zeros(2)), [recipe] if recipe else []
    optimizer = (TorchOptimizer if recipe else Optimizer)(context(), [weight], 0.1, *recipes, max_grad_norm=0.5)
    assert optimizer.minimize(weight @ torch.tensor([3.0, 4.0])) == 5


def test_each_rollout_learns_at_the_rate_of_its_first_step(setting):
    rows = train("run", *setting("ppo", steps=80), "log.every=20", "agent.lr=linear(0.04,0)").rows()
    assert [row["agent/lr"] for row in rows if row["step"] % 20 == 0] == pytest.approx([0.04, 0.03, 0.02, 0.01])


@pytest.mark.parametrize(("ending", "predicted", "real"), [("terminated", 10, 2.75), ("truncated", 7, 2)])
def test_the_forecast_by_hand(ending, predicted, real, setting, monkeypatch):
    """The env shows 0, 1, 2 and pays 1, 2, 3. A cut episode is compared up to its last step, whose value is 12."""
    monkeypatch.setattr(longrein.agents.PPO, "state_values", lambda self, shown: shown + 10)
    settings = ["reward_signal.extrinsic.gamma=0.5", "reward_signal.extrinsic.normalize=false"]
    row = train("run", *setting("ppo", probe("Counter", ending=ending), steps=20), *settings).rows()[-1]
    assert (row["eval/predicted_return"], row["eval/discounted_return"]) == (predicted, real)


def test_a_trained_critic_predicts_the_return_in_the_envs_units():
    learning = ["steps=1200", "agent.lr=linear(2e-2,0)", "reward_signal.extrinsic.gamma=0.5", "eval.every=0"]
    row = train("run", *small("ppo"), *probe("Counter"), *learning, "log.every=100").rows()[-1]
    assert row["eval/predicted_return"] == pytest.approx(2.75, abs=0.05) and row["agent/explained_variance"] > 0.9


def test_there_is_no_forecast_where_the_critic_learns_another_reward(setting):
    row = train("run", *setting("ppo", steps=20), "reward_signal.extrinsic.clip=0.1").rows()[-1]
    assert "eval/return" in row and "eval/predicted_return" not in row


def test_target_kl_ends_the_epochs_only_once_it_is_passed(setting):
    overrides = [*setting("ppo", steps=40), "agent.lr=0.01", "agent.epochs=5"]
    free, loose, tight = (trained(*overrides, f"agent.target_kl={kl}").agent for kl in ("null", 100, 1e-9))
    assert (free.updates, tight.updates) == (20, 4) and torch.equal(weights(free.policy), weights(loose.policy))


@pytest.mark.parametrize("optimizer", ["null", "torch.optim.Adam"])
def test_desired_kl_moves_the_learning_rate_within_its_limits(optimizer, setting):
    def rate(kl, steps):
        overrides = [*setting("ppo", steps=steps), "agent.lr=1e-3", f"agent.optimizer={optimizer}"]
        return trained(*overrides, f"agent.desired_kl={kl}").agent.metrics()["lr"]

    assert [rate(100, 20), rate(1e-12, 20), rate(100, 120)] == pytest.approx([2e-3, 5e-4, 1e-2])


def test_desired_kl_holds_the_divergence_near_it_and_resumes(setting):
    overrides = [*setting("ppo", steps=400), "agent.lr=1e-5", "agent.desired_kl=0.001", "agent.epochs=10"]
    assert 2e-4 < assert_resumes_in_memory(*overrides).agent.metrics()["approx_kl"] < 5e-3


def test_a_critic_with_other_inputs_costs_only_the_metrics_that_call_it(setting, monkeypatch, notices):
    monkeypatch.setattr(longrein.agents.PPO, "state_values", lambda self, shown: self.critic(shown[:, :1]))
    row = train("run", *setting("ppo", steps=20)).rows()[-1]
    assert "agent/explained_variance" in row and not {"agent/dormant", "eval/predicted_return"} & row.keys()
    assert len(notices) == 2 and "state_values" in notices[0]


def test_a_limit_on_the_divergence_needs_several_gradient_steps(setting):
    with pytest.raises(longrein.LongreinError, match="one gradient step"):
        trained(*setting("ppo"), "agent.epochs=1", "agent.batch_size=20", "agent.desired_kl=0.01")


@pytest.mark.parametrize("agent", ["a2c", "sac"])
def test_an_encoder_that_actor_and_critic_share_counts_once(agent, setting, monkeypatch):
    monkeypatch.setattr("longrein.agents.diagnostics._DORMANT", 0)
    env = probe("Noise", observation="image", action=kind_for(agent))
    experiment = longrein.build([*setting(agent, env, steps=24), "agent.activation=tanh", "agent.lr=1e-12"])
    layers = [each for each in experiment.agent.policy.encoder.modules() if isinstance(each, (nn.Conv2d, nn.Linear))]
    for layer in layers:
        layer.weight.data[:], layer.bias.data[:] = 0, -1 if layer is layers[-1] else 1
    for name, weight in experiment.agent.learned_tensors().items():
        if "bias" in name and "encoder" not in name:
            weight.data[:] = 1
    units = [len(layer.bias) for layer in layers]
    networks = 2 if agent == "a2c" else 3
    assert finish(experiment).agent.metrics()["dormant"] == pytest.approx(units[-1] / (sum(units) + 8 * networks))


@pytest.mark.parametrize("agent", ["ppo", "a2c", "pqn"])
@pytest.mark.parametrize("optimizer", ["null", "torch.optim.SGD"])
def test_a_rate_that_falls_to_0_does_not_waste_the_last_rollout(agent, optimizer, setting):
    one_rollout = [*setting(agent, steps=20), f"agent.optimizer={optimizer}"]
    falling, constant = (trained(*one_rollout, f"agent.lr={rate}").agent for rate in ("linear(0.01,0)", 0.01))
    assert torch.equal(weights(falling.policy), weights(constant.policy))


@pytest.mark.parametrize("agent", ["ppo", "dqn", "sac"])
def test_the_fit_of_the_critic_is_that_of_the_newest_batch(agent, setting):
    often, once = (train(str(every), *setting(agent, steps=60), f"log.every={every}").rows()[-1] for every in (4, 60))
    for key in ("agent/explained_variance", "agent/value_loss/extrinsic"):
        assert often[key] == once[key]


def test_the_unit_of_normalised_returns_is_logged(setting):
    """Every episode is one step, and pays 7 or 8. So the range of returns, which is 4 units, is 1 wide."""
    row = train("run", *setting("ppo", untuned("Sign", base=7), steps=40)).rows()[-1]
    assert row["agent/return_unit/extrinsic"] == pytest.approx(0.25)
