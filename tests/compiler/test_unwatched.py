"""A run of stock parts alone is not watched for edits. Any other is."""

import pytest
import torch
from helpers import cli, finish, outcome, sabotage, train
from torch import nn

import longrein
from longrein.agents import PPO
from longrein.assembly import authorship
from longrein.assembly.authorship import is_all_stock, trusting_stock_parts
from longrein.compiler.streamlining import streamlined
from longrein.compiler.watching import Constants, Structure, without_edits


@pytest.mark.parametrize(
    ("agent", "change", "expected"),
    [
        ("ppo", "network=residual", True),
        ("xqc", "reward_signal=[extrinsic,rnd]", True),
        ("rainbow", "buffer.n_step=2", True),
        ("ppo", "agent._target_=methods.Annealing", False),
        ("ppo", "network.encoder=methods.Dense", False),
        ("ppo", "network._target_=methods.Bare", False),
        ("ppo", "hook.watch._target_=methods.Watcher", False),
        ("ppo", "agent.optimizer=torch.optim.SGD", False),
    ],
)
def test_whose_code_a_run_has(agent, change, expected, setting):
    assert is_all_stock(longrein.build([*setting(agent), change])) == expected


def test_a_patched_stock_class_is_watched(setting, traces, monkeypatch):
    def annealing(self, batch, learn=PPO.learn):
        self.value_weight = 0.0 if self.updates else self.value_weight
        return learn(self, batch)

    monkeypatch.setattr(PPO, "learn", annealing)
    run = train("run", *setting("ppo"), "compile=true")
    assert "PPO.value_weight has changed" in run.log_file.read_text()


def test_edits_before_and_after_a_block_are_seen():
    network = nn.Sequential(nn.Linear(2, 2))
    structure, constants = Structure(network), Constants(network)
    with without_edits():
        assert not structure.has_changed() and not constants.changed()
    network[0].requires_grad_(False).in_features = 3
    for _ in range(2):
        assert structure.has_changed() and constants.changed() == "Linear.in_features"
        with without_edits():
            assert structure.has_changed() and structure.has_changed() and constants.changed() and constants.changed()


def test_a_hook_on_every_module_is_called(setting):
    called = set()
    with nn.modules.module.register_module_forward_hook(lambda module, *_: called.add(type(module))):
        experiment = longrein.build(setting("xqc"))
        with trusting_stock_parts(experiment):
            assert not is_all_stock(experiment)
            called.clear()
            finish(experiment)
    assert nn.BatchNorm1d in called


@pytest.mark.parametrize("agent", ["ppo", "rainbow", "xqc", "droq"])
def test_trusting_stock_parts_changes_no_number_and_no_checkpoint(agent, setting, monkeypatch):
    overrides = setting(agent)
    assert cli("train", *overrides, *sabotage(50), "hydra.run.dir=mixed").code == 143
    monkeypatch.setattr(authorship, "is_all_stock", lambda experiment: False)
    assert outcome(train("mixed", *overrides)) == outcome(train("watched", *overrides))


def test_layers_can_be_replaced_and_hooked_after_a_streamlined_block():
    network, inputs, seen = nn.Sequential(nn.Linear(2, 2)), torch.ones(2), []
    with pytest.raises(KeyboardInterrupt), streamlined([network, network]):
        raise KeyboardInterrupt
    assert vars(network[0]).keys() == vars(nn.Linear(2, 2)).keys()
    network[0].register_forward_hook(lambda *call: seen.append(call[-1]))
    network[0].weight, network[0].bias = nn.Parameter(torch.eye(2)), None
    assert network(inputs).tolist() == seen[0].tolist() == [1, 1]
