"""Reward signals: each labels sampled experience with a reward of its own."""

from longrein.reward_signals.base import RewardSignal, Signals
from longrein.reward_signals.curiosity import Curiosity
from longrein.reward_signals.extrinsic import Extrinsic
from longrein.reward_signals.gail import GAIL
from longrein.reward_signals.rnd import RND

__all__ = ["GAIL", "RND", "Curiosity", "Extrinsic", "RewardSignal", "Signals"]
