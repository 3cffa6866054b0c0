"""Building blocks for agents and reward signals."""

from longrein.networks.encoder import Encoder
from longrein.networks.mlp import MLP, Critics
from longrein.networks.optimizer import Optimizer, Target
from longrein.networks.policy import Memory, Policy

__all__ = ["MLP", "Critics", "Encoder", "Memory", "Optimizer", "Policy", "Target"]
