"""Exploration strategies, which turn a policy's output into the action that the env gets."""

from longrein.exploration.action_noise import Gaussian, OrnsteinUhlenbeck, Pink
from longrein.exploration.base import Exploration
from longrein.exploration.noisy_net import NoisyNet
from longrein.exploration.parameter_noise import ParameterNoise
from longrein.exploration.sampling import EpsilonGreedy, NoExploration, PerEnvEpsilon, Random, SoftQ, Stochastic

__all__ = [
    "EpsilonGreedy",
    "Exploration",
    "Gaussian",
    "NoExploration",
    "NoisyNet",
    "OrnsteinUhlenbeck",
    "ParameterNoise",
    "PerEnvEpsilon",
    "Pink",
    "Random",
    "SoftQ",
    "Stochastic",
]
