"""The encoder of a critic that reads other parts of the observation than the actor."""

import torch
from torch import Tensor

from longrein.compiler.layers import Module
from longrein.core.groups import OTHER_ACTIONS
from longrein.core.spaces import OWN
from longrein.core.tree import Tree
from longrein.networks.encoder import Encoder


class CriticEncoder(Module):
    """Encodes the parts of an observation that the critic reads.

    If the policy has memory, the last `memory_size` of its features are the memory's output. The critic reads those
    too, since the policy's actions depend on them, but does not train them. `other_actions` is the size of the other
    agents' actions if the critic reads them, and otherwise 0.
    """

    encoder: Encoder

    def __init__(self, encoder: Encoder, masked: bool, memory_size: int, other_actions: int) -> None:
        super().__init__()
        self.encoder, self.memory_size = encoder, memory_size
        self._is_wrapped = masked or bool(memory_size)  # A mask or a memory comes beside the env's own observation.
        self.size, self._reads_actions = encoder.size + memory_size + other_actions, bool(other_actions)

    def forward(self, observation: Tree, policy_features: Tensor | None) -> Tensor:
        features = self.encoder(observation[OWN] if self._is_wrapped else observation)
        if self._reads_actions:
            features = torch.cat([features, observation[OTHER_ACTIONS]], -1)
        if policy_features is None or not self.memory_size:
            return features
        return torch.cat([features, policy_features[:, -self.memory_size :].detach()], -1)
