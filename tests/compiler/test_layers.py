"""The quick ways of calling layers see every edit and hook, and so does a compiled step."""

import pytest
import torch
from helpers import finish, train
from torch import nn
from torch.nn.utils import parametrize, prune

import longrein
from longrein.agents import PPO
from longrein.compiler.watching import Constants, Structure
from longrein.networks import MLP


def doubled(layer):
    layer.forward = lambda x: 2 * nn.Linear.forward(layer, x)


def with_a_plain_weight(layer):
    del layer.weight
    layer.weight = torch.ones(3, 2)


EDITS = {
    "a forward hook": lambda layer: layer.register_forward_hook(lambda _, inputs, output: output + 1),
    "a pre-hook": lambda layer: layer.register_forward_pre_hook(lambda _, inputs: inputs[0] + 1),
    "pruning": lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
    "a parametrisation": lambda layer: parametrize.register_parametrization(layer, "weight", nn.Tanh()),
    "another forward": doubled,
    "a plain weight": with_a_plain_weight,
    "no bias": lambda layer: setattr(layer, "bias", None),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_layer_gives_what_calling_it_gives(edit):
    network, inputs = MLP(2, (), 3), torch.ones(1, 2)
    before = network(inputs)
    EDITS[edit](network.layers[0])
    assert torch.equal(network(inputs), network.layers[0](inputs)) and not torch.equal(network(inputs), before)


@pytest.mark.parametrize("kind", ["full_backward_hook", "full_backward_pre_hook"])
def test_a_backward_hook_is_called(kind):
    network, calls = MLP(2, (), 3), []
    getattr(network.layers[0], f"register_{kind}")(lambda *_: calls.append(kind))
    network(torch.ones(1, 2, requires_grad=True)).sum().backward()
    assert calls == [kind]


def test_an_annotated_layer_can_be_replaced_and_deleted():
    network = MLP(2, (), 3)
    network.layers = layers = nn.ModuleList([nn.Identity()])
    assert network.layers is layers and network(torch.ones(1, 2)).tolist() == [[1, 1]]
    del network.layers
    assert not hasattr(network, "layers")


def test_a_hook_on_every_module_is_called(setting):
    called = set()
    experiment = longrein.build(setting("xqc"))
    with nn.modules.module.register_module_forward_hook(lambda module, *_: called.add(type(module))):
        finish(experiment)
    assert {nn.BatchNorm1d, nn.Linear} <= called


def test_a_patched_stock_class_is_watched(setting, traces, monkeypatch):
    def annealing(self, batch, learn=PPO.learn):
        self.value_weight = 0.0 if self.updates else self.value_weight
        return learn(self, batch)

    monkeypatch.setattr(PPO, "learn", annealing)
    run = train("run", *setting("ppo"), "compile=true")
    assert "PPO.value_weight has changed" in run.log_file.read_text()


def test_freezing_and_a_changed_attribute_are_seen():
    network = nn.Sequential(nn.Linear(2, 2))
    structure, constants = Structure(network), Constants(network)
    assert not structure.has_changed() and not constants.changed()
    network[0].requires_grad_(False).in_features = 3
    assert structure.has_changed() and constants.changed() == "Linear.in_features"


@pytest.mark.parametrize("learns", [False, True])
def test_new_data_in_a_frozen_weight_is_seen(learns):
    network = nn.Linear(2, 2).requires_grad_(False)
    structure, kept = Structure(network, learns=learns), network.weight.data
    network.weight.data = kept + 1
    assert structure.has_changed()
