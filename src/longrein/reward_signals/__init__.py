"""Reward signals: each labels sampled experience with a reward of its own."""

from longrein.reward_signals.base import RewardSignal, Signals
from longrein.reward_signals.extrinsic import Extrinsic

__all__ = ["Extrinsic", "RewardSignal", "Signals"]
