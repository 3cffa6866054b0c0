"""Edits to networks and to their settings are noticed, whoever made them."""

from helpers import finish, train
from torch import nn

import longrein
from longrein.agents import PPO
from longrein.compiler.watching import Constants, Structure


def test_a_patched_stock_class_is_watched(setting, traces, monkeypatch):
    def annealing(self, batch, learn=PPO.learn):
        self.value_weight = 0.0 if self.updates else self.value_weight
        return learn(self, batch)

    monkeypatch.setattr(PPO, "learn", annealing)
    run = train("run", *setting("ppo"), "compile=true")
    assert "PPO.value_weight has changed" in run.log_file.read_text()


def test_an_edit_is_reported_at_every_look():
    network = nn.Sequential(nn.Linear(2, 2))
    structure, constants = Structure(network), Constants(network)
    assert not structure.has_changed() and not constants.changed()
    network[0].requires_grad_(False).in_features = 3
    for _ in range(2):
        assert structure.has_changed() and constants.changed() == "Linear.in_features"


def test_a_hook_on_every_module_is_called(setting):
    called = set()
    experiment = longrein.build(setting("xqc"))
    with nn.modules.module.register_module_forward_hook(lambda module, *_: called.add(type(module))):
        finish(experiment)
    assert nn.BatchNorm1d in called
