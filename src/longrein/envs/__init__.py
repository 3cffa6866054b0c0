"""Envs: making them, stepping many at once, and restoring them. Nothing here imports PyTorch."""

from longrein.envs.envpool import EnvPool
from longrein.envs.gym_env import GymEnv

__all__ = ["EnvPool", "GymEnv"]
