"""Whether two ways to train an experiment, such as compiled and eager, change its weights alike."""

import torch
from helpers import checked, finish
from torch import nn

from longrein.assembly.building import build

# A share of each tensor's own change. A learning rate that is 1% off is ten times this.
TOLERANCE = 1e-3
# The two ways draw different dropout masks.
WITHOUT_DROPOUT = {"dt": ["agent.dropout=0"], "droq": ["network.dropout=0"]}


class Learning:
    """Trains an experiment, and keeps its tensors from before and after."""

    def __init__(self, config):
        self.experiment = build(config)
        self.before = self.tensors()
        finish(self.experiment)
        self.after = self.tensors()

    def tensors(self):
        """The weights and statistics of all networks: actors, critics, targets, and those of reward signals."""
        found = dict(self.experiment.agent.learned_tensors())
        for name, signal in self.experiment.signals.by_name.items():
            networks = {key: part for key, part in vars(signal).items() if isinstance(part, nn.Module)}
            found |= nn.ModuleDict(networks).state_dict(prefix=f"{name}.")
        return {name: value.detach().double().clone() for name, value in found.items() if torch.is_tensor(value)}

    def change(self, name):
        """A tensor that the run replaced by one of another shape counts as changed from zero."""
        before, after = self.before.get(name), self.after[name]
        return after - before if before is not None and before.shape == after.shape else after


def assert_same_changes(found, expected):
    assert found.experiment.agent.updates == expected.experiment.agent.updates > 0
    assert found.after.keys() == expected.after.keys()
    misses = {}
    for name, weights in expected.after.items():
        gap, size = (found.change(name) - expected.change(name)).norm(), expected.change(name).norm()
        # One rounding of each entry, for tensors that hardly move, such as the running mean of a centred input.
        rounding = torch.finfo(torch.float32).eps * weights.abs().clamp(min=1).norm()
        if not gap <= TOLERANCE * size + rounding:
            misses[name] = f"{gap / size:.2%}"
    assert not misses, f"the change differs, by these shares of it: {misses}"


def assert_compiled_agrees(*overrides):
    config = checked(overrides)
    assert_same_changes(Learning(config | {"compile": True}), Learning(config | {"compile": False}))
