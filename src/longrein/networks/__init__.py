"""Building blocks for agents and reward signals."""

from longrein.networks.action_features import ActionFeatures
from longrein.networks.critics import Critics
from longrein.networks.encoder import Encoder
from longrein.networks.mlp import MLP
from longrein.networks.network import Network
from longrein.networks.optimizer import Optimizer
from longrein.networks.policy import Policy
from longrein.networks.target import Target
from longrein.networks.torsos import Normalized, Residual

__all__ = [
    "MLP",
    "ActionFeatures",
    "Critics",
    "Encoder",
    "Network",
    "Normalized",
    "Optimizer",
    "Policy",
    "Residual",
    "Target",
]
