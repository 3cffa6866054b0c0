"""Envs: making them, stepping many at once, and restoring them."""

from longrein.envs.envpool import EnvPool
from longrein.envs.gym_env import GymEnv
from longrein.envs.pettingzoo import PettingZoo
from longrein.envs.simulators import IsaacLab, ManiSkill, Mjlab
from longrein.envs.tensor_env import TensorEnv
from longrein.envs.vmas import VMAS

__all__ = ["VMAS", "EnvPool", "GymEnv", "IsaacLab", "ManiSkill", "Mjlab", "PettingZoo", "TensorEnv"]
