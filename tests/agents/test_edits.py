"""Ordinary PyTorch edits to a stock agent take effect, eagerly and compiled."""

import copy
import shutil
from pathlib import Path

import methods
import pytest
import torch
from agreement import assert_compiled_agrees
from helpers import (
    AGENTS,
    assert_resumes_in_memory,
    checked,
    cli,
    context,
    finish,
    train,
    trained,
    weights,
)
from torch import nn

import longrein
from longrein.assembly.building import build
from longrein.networks import MLP, Optimizer
from longrein.store.user_code import locate


@pytest.mark.parametrize(("agent", "critic"), [("ppo", "critic"), ("sac", "critics")])
def test_a_replaced_layer_is_called_trained_and_followed(agent, critic, setting, traces, notices):
    overrides = [*setting(agent), f"agent._target_=methods.Normed{agent.upper()}", *["agent.tau=1"] * (agent == "sac")]
    learner = assert_resumes_in_memory(*overrides).agent
    norm = getattr(learner, critic).layers[0][1]
    assert (norm.weight != 1).all()
    if agent == "sac":
        assert torch.equal(learner.target_critics.network.layers[0][1].weight, norm.weight)
    assert_compiled_agrees(*overrides)
    assert not notices


@pytest.mark.parametrize("compile", [False, True])
def test_an_edit_in_mid_run_takes_effect(compile, setting, traces):
    run = longrein.build([*setting("td3"), f"compile={compile}"])
    run.clock.total = 60
    agent = finish(run).agent
    agent.critics = longrein.networks.Critics(2, 4, [3], 1, "relu")
    agent.policy.head.layers[0] = nn.Linear(3, 8)
    before, run.clock.total = [weights(part) for part in (agent.critics, agent.policy.head.layers[0])], 120
    finish(run)
    assert not any(map(torch.equal, before, map(weights, (agent.critics, agent.policy.head.layers[0]))))
    assert weights(agent.target_critics).shape == before[0].shape


@pytest.mark.parametrize("compile", [False, True])
def test_forward_hooks_are_called(compile, setting, traces, notices):
    run, calls = longrein.build([*setting("sac"), f"compile={compile}"]), []
    layers = {
        "actor": run.agent.policy.head.layers[0],
        "critics": run.agent.critics.layers[0],
        "encoder": run.agent.policy.encoder,
    }
    for name, layer in layers.items():
        layer.register_forward_hook(lambda *_, name=name: calls.append(name))
    finish(run)
    assert calls.count("critics") == 2 * run.agent.updates + 1  # One more call counts the dormant units.
    assert min(map(calls.count, layers)) >= 2 * run.agent.updates
    assert any("has a hook" in notice for notice in notices) == compile


def test_reset_parameters_reaches_every_weight(setting):
    agent = trained(*setting("sac"), "exploration=noisy_net").agent
    for network in (agent.critics, agent.policy):
        before = weights(network)
        for module in network.modules():
            if hasattr(module, "reset_parameters"):
                module.reset_parameters()
        assert (weights(network) != before).float().mean() > 0.9


def test_a_weight_without_an_optimiser_or_with_two(setting):
    overrides = [*setting("ppo"), "agent._target_=methods.Forgetful"]
    result = cli("train", *overrides)
    assert result.code == 0 and "No optimiser holds agent.spare.weight, agent.spare.bias," in result.err
    result = cli("train", *overrides, "agent.twice=true")
    assert result.code == 2 and "critic.layers.0.weight is held by agent.optimizer and agent.second" in result.err


def test_frozen_and_restarted_weights_are_treated_as_pytorch_would():
    ours, inputs = MLP(3, [4], 2), torch.randn(6, 3)
    theirs = copy.deepcopy(ours)
    optimizer = Optimizer(context(), ours.parameters(), 0.01, weight_decay=0.1)
    reference = torch.optim.AdamW(theirs.parameters(), 0.01, weight_decay=0.1)
    for step in range(12):
        if step == 4:
            optimizer.restart(ours.layers[1].parameters())
            for weight in theirs.layers[1].parameters():
                del reference.state[weight]
        for network in (ours, theirs):
            network.layers[0].requires_grad_(step < 8)
        optimizer.minimize(ours(inputs).square().mean())
        reference.zero_grad()
        theirs(inputs).square().mean().backward()
        reference.step()
    torch.testing.assert_close(weights(ours), weights(theirs))


@pytest.mark.parametrize("how", ["all", "last", "replace", "shrink", "freeze"])
def test_work_at_an_interval_resumes_and_compiles(how, setting, traces, notices):
    stock = setting("sac", steps=80)
    overrides = [*stock, "agent._target_=methods.Resetting", f"agent.how={how}"]
    assert_compiled_agrees(*overrides)
    assert not notices
    edited = assert_resumes_in_memory(*overrides, stop=56).agent
    assert not torch.equal(weights(edited.policy), weights(trained(*stock).agent.policy))


def test_reinitialize_starts_a_layer_over(setting):
    agent = trained(*setting("sac")).agent
    before, (first, last) = copy.deepcopy(agent.learned_tensors()), agent.critics.layers
    agent.reinitialize(last)
    changed = {name for name, value in agent.learned_tensors().items() if not torch.equal(value, before[name])}
    assert changed == {
        f"{net}.{kind}.1" for net in ("critics", "target_critics.network") for kind in ("weights", "biases")
    }
    assert torch.equal(agent.target_critics.network.layers[1].weight, last.weight)
    assert (agent.critic_optimizer.births > 0).tolist() == [False, True, False, True] and first.weight.any()


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("compile", [False, True])
def test_an_added_loss_trains_its_own_network_and_the_stock_ones(agent, compile, setting, traces, notices):
    config = checked([*setting(agent, steps=60), f"compile={compile}", "agent.lr=1e-2"])
    stock = locate(config["agent"]["_target_"])

    class Extended(stock):
        def __init__(self, context, **options):
            super().__init__(context, **options)
            self.predictor = self.trained(nn.Linear(self.policy.encoder.size, 3))

        def added_loss(self, rows):
            assert len(rows.features) == len(rows.reward) == len(rows.next_observation) == len(rows.action)
            size = sum(weight.square().sum() for weight in self.policy.head.parameters())
            return (self.predictor(rows.features) - rows.next_observation).square().mean(1) + size

    methods.Extended = Extended
    notices.clear()
    run = build(config | {"agent": config["agent"] | {"_target_": "methods.Extended"}})
    start = weights(run.agent.predictor)
    learner, plain = finish(run).agent, finish(build(config)).agent
    assert (weights(learner.predictor) != start).all() and learner.metrics()["added_loss"] > 0 and not notices
    assert weights(learner.policy.head).norm() < weights(plain.policy.head).norm()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("network.encoder=methods.Branching", "cannot be traced"),
        ("network.encoder=methods.Counting", "Counting.calls"),
        ("agent.optimizer=torch.optim.RMSprop", "RMSprop keeps its state in Python"),
        ("agent._target_=methods.Switching", "Switching.weights has changed"),
        ("agent._target_=methods.Annealing", "Annealing.value_weight has changed"),
    ],
)
def test_what_cannot_be_compiled_runs_eagerly_and_says_why(change, cause, setting, traces, notices):
    assert_compiled_agrees(*setting("ppo"), change)
    assert any("runs eagerly" in notice and cause in notice for notice in notices)
    assert_resumes_in_memory(*setting("ppo"), change, "compile=true")


def test_a_saved_policy_needs_no_run_that_its_constructor_read(setting):
    train("first", *setting("dqn"))
    run = train(
        "second",
        *setting("dqn"),
        "agent._target_=methods.Borrowing",
        "agent.run=first",
        "hook.watch._target_=methods.Watcher",
    )
    shutil.rmtree("first")
    assert longrein.load("second").evaluate().returns.mean() == run.summary()["eval_return"]


@pytest.mark.parametrize("change", ["network.encoder=methods.Jittery", "agent._target_=methods.Pruned"])
def test_logging_changes_no_weight_even_if_acting_draws_or_keeps_state(change, setting):
    runs = [train(str(every), *setting("td3"), change, f"log.every={every}") for every in (6, 1000)]
    assert runs[0].summary()["weights_sha256"] == runs[1].summary()["weights_sha256"]


@pytest.mark.parametrize("agent", ["ppo", "sac"])
def test_a_frozen_backbone_stays_as_it_is(agent, setting):
    norm = trained(*setting(agent), "network.encoder=methods.Frozen").agent.policy.encoder.own.module[3]
    assert not norm.running_mean.any()


def test_a_subclass_with_a_fixed_signature_and_its_target():
    Path("lab/agent").mkdir(parents=True)
    groups = "defaults: [{override /buffer: replay}]\nagent: {_target_: methods.Spelled}"
    Path("lab/agent/spelled.yaml").write_text(f"# @package _global_\n{groups}\n")
    agent = longrein.build(["--config-dir", "lab", "agent=spelled", "env=pendulum", "device=cpu"]).agent
    assert not agent.target_critics.network.layers[-1].weight.any()


def test_a_learning_rate_that_is_set_by_hand_takes_effect_or_raises(setting):
    with pytest.raises(TypeError):
        longrein.build(setting("ppo")).agent.optimizer.param_groups[0]["lr"] = 0
    run = longrein.build([*setting("ppo"), "agent.optimizer=torch.optim.SGD", "agent.lr=0.1"])
    before, run.agent.optimizer.param_groups[0]["lr"] = weights(run.agent.policy), 0
    assert torch.equal(weights(finish(run).agent.policy), before)


def test_reinitialize_draws_as_the_constructor_did_or_says_that_it_cannot(setting):
    agent = trained(*setting("ppo")).agent
    agent.reinitialize(last := agent.policy.head.layers[-1])
    torch.testing.assert_close(last.weight @ last.weight.T, 1e-4 * torch.eye(3))
    agent.policy.head.gain = nn.Module()
    agent.policy.head.gain.size = nn.Parameter(torch.ones(1))
    with pytest.raises(longrein.LongreinError, match=r"Module\.size cannot be drawn anew"):
        agent.reinitialize(agent.policy)
