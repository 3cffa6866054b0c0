"""Hooks: they see, and may change, each step before it is stored."""

from longrein.hooks.base import Hook, Hooks
from longrein.hooks.rewards import RewardBaseline, RewardClip, RewardScale
from longrein.hooks.teacher import Teacher

__all__ = ["Hook", "Hooks", "RewardBaseline", "RewardClip", "RewardScale", "Teacher"]
