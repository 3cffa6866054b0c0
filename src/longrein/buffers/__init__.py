"""Buffers: they hold raw experience, and decide when there is something to learn from."""

from longrein.buffers.base import Buffer
from longrein.buffers.hindsight import Hindsight
from longrein.buffers.on_policy import Episodes, Rollout
from longrein.buffers.prioritized import Prioritized
from longrein.buffers.replay import Replay
from longrein.buffers.segment import Segment

__all__ = ["Buffer", "Episodes", "Hindsight", "Prioritized", "Replay", "Rollout", "Segment"]
