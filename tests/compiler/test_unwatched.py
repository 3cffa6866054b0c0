"""A run of stock parts alone is not watched for edits. Any other is."""

import pytest
from helpers import train
from torch import nn

import longrein
from longrein.agents import PPO
from longrein.assembly.authorship import is_all_stock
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
