"""Reward signals, each of which labels sampled experience with a separate reward."""

from longrein.reward_signals.base import Extrinsic, RewardSignal, Signals
from longrein.reward_signals.curiosity import Curiosity
from longrein.reward_signals.gail import GAIL
from longrein.reward_signals.rnd import RND

__all__ = ["GAIL", "RND", "Curiosity", "Extrinsic", "RewardSignal", "Signals"]
