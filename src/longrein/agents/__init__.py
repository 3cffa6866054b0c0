"""Agents: a policy and the update that improves it."""

from longrein.agents.a2c import A2C
from longrein.agents.base import Agent, Roles
from longrein.agents.bc import BC
from longrein.agents.dqn import DQN
from longrein.agents.dt import DecisionTransformer
from longrein.agents.iql import IQL
from longrein.agents.ppo import PPO
from longrein.agents.pqn import PQN
from longrein.agents.reinforce import Reinforce
from longrein.agents.sac import SAC
from longrein.agents.td3 import TD3
from longrein.agents.value_decomposition import ValueDecomposition
from longrein.agents.vpg import VPG

__all__ = [
    "A2C",
    "BC",
    "DQN",
    "IQL",
    "PPO",
    "PQN",
    "SAC",
    "TD3",
    "VPG",
    "Agent",
    "DecisionTransformer",
    "Reinforce",
    "Roles",
    "ValueDecomposition",
]
