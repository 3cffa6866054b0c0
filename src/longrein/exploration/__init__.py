"""Explorations: how a policy's output becomes the action that is tried."""

from longrein.exploration.action_noise import Gaussian, OrnsteinUhlenbeck, Pink
from longrein.exploration.base import Exploration
from longrein.exploration.epsilon import EpsilonGreedy, PerEnvEpsilon
from longrein.exploration.noisy_net import NoisyNet
from longrein.exploration.parameter_noise import ParameterNoise
from longrein.exploration.sampling import NoExploration, Random, SoftQ, Stochastic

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
