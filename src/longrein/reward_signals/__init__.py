"""Reward signals, each of which labels sampled experience with a separate reward."""

from longrein.reward_signals.base import Extrinsic, RewardSignal
from longrein.reward_signals.cost import Cost
from longrein.reward_signals.count import Count
from longrein.reward_signals.curiosity import Curiosity
from longrein.reward_signals.e3b import E3B
from longrein.reward_signals.gail import GAIL
from longrein.reward_signals.info import Info
from longrein.reward_signals.learned import LearnedSignal, Moves
from longrein.reward_signals.noveld import NovelD
from longrein.reward_signals.rnd import RND
from longrein.reward_signals.signals import Signals

__all__ = [
    "E3B",
    "GAIL",
    "RND",
    "Cost",
    "Count",
    "Curiosity",
    "Extrinsic",
    "Info",
    "LearnedSignal",
    "Moves",
    "NovelD",
    "RewardSignal",
    "Signals",
]
