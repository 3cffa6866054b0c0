"""Reward normalisation, which gives returns the same size on every env, whatever its units."""

import math
from typing import Any

import torch
from torch import Tensor

from longrein.core import world
from longrein.core.experience import Batch
from longrein.core.heads import Heads
from longrein.core.state import Stateful

REACH = 4.0  # Normalised returns lie within plus and minus this.
_WINDOW = 2048  # labelled steps from which the range is estimated
_DEVIATIONS = 3.0  # A policy might sustain a reward this many mean absolute deviations from the mean.
_LONGER = 10.0  # A policy might make its episodes this many times as long.
_LONGEST_HORIZON = 1000.0
_RESOLUTION = 1e-4  # A narrower range, relative to its distance from 0, would only magnify rounding error.


class RewardNormalizer(Stateful):
    """Estimates each signal's range of plausible returns, and rescales rewards to map it into `[-REACH, REACH]`.

    After the first full window of steps, the range only widens. Its point nearest to 0 is the offset. An ordinary
    step's reward loses `(1 - gamma)` times the offset, and a terminal step's loses all of it. That lowers every return
    by the same amount, so the ranking of policies is unchanged. The estimate stays on the device.
    """

    transient = ("_heads", "_gain", "_step_offset")

    def __init__(self, heads: Heads) -> None:
        self._heads = heads
        self.low, self.high = torch.zeros_like(heads.gamma), torch.zeros_like(heads.gamma)
        self.settled = False  # Until a whole window has been seen, each estimate replaces the one before.
        self.window: list[tuple[Tensor, ...]] = []  # rewards, terminations and masks of the last batches
        self.seen = self.unseen = 0  # steps of the window that the last estimate included, and those since
        self._gain, self._step_offset = torch.zeros_like(heads.gamma), torch.zeros_like(heads.gamma)
        self._publish()

    def __call__(self, rewards: Tensor, batch: Batch) -> Tensor:
        """Count a batch's `[B, T, S]` rewards towards the range, and return them normalised."""
        terminal = batch.terminated.unsqueeze(-1)
        if not self._heads.all_episodic:
            terminal = terminal & self._heads.episodic
        self.window.append((rewards, terminal, batch.mask))
        self.unseen += batch.mask.numel()
        if batch.fresh or self.unseen >= self.seen:
            self._estimate()
        centred = rewards - torch.where(terminal, self._heads.offset, self._step_offset)
        # Only a replayed reward that no estimate has included yet can be beyond these limits.
        return (centred * self._gain).clamp(-3 * REACH, 3 * REACH)

    def start_from(self, low: Tensor, high: Tensor, settled: bool = True) -> None:
        """Start from the range under which a critic has learned. Unless it is `settled`, new estimates replace it."""
        self.low.copy_(low)
        self.high.copy_(high)
        self.settled = settled
        self._publish()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._publish()

    def _estimate(self) -> None:
        columns = [torch.cat([part.flatten(0, 1) for part in parts]) for parts in zip(*self.window, strict=True)]
        ranks = world.current()
        length = max(_WINDOW // ranks.size, 1)
        rewards, terminal, mask = (column[-max(length, self.unseen) :] for column in columns)
        seen = rewards, terminal, mask.unsqueeze(-1)
        if ranks.is_connected:
            joined = ranks.stack(torch.cat(torch.broadcast_tensors(*seen), 1)).flatten(0, 1).chunk(3, 1)
            seen = joined[0], joined[1].bool(), joined[2][:, :1].bool()
        low, high = plausible_returns(*seen, self._heads.gamma)
        self.low.copy_(low.minimum(self.low) if self.settled else low)
        self.high.copy_(high.maximum(self.high) if self.settled else high)
        self.window = [tuple(column[None, -length:].clone() for column in columns)]
        self.seen, self.unseen = min(len(mask), length), 0
        self.settled |= self.seen == length
        self._publish()

    def _publish(self) -> None:
        nearest = self._heads.zero.clamp(self.low, self.high)
        # A reward that has never varied is not shifted. If it is a cost, untried actions then look best.
        offset = nearest * (self.high > self.low)
        reach = torch.maximum(self.high - offset, offset - self.low).maximum(_RESOLUTION * offset.abs())
        self._gain.copy_(torch.where(reach > 0, REACH / reach, 0))
        self._step_offset.copy_(offset * (1 - self._heads.gamma))
        self._heads.rescale(offset, reach / REACH)


def plausible_returns(rewards: Tensor, terminal: Tensor, real: Tensor, gamma: Tensor) -> tuple[Tensor, Tensor]:
    """Return the lowest and the highest discounted return that `[N, S]` rewards suggest, as `[S]` each.

    A return is either a terminal reward, or a rate of reward sustained over the horizon, or a single large reward among
    average ones. Steps that are not `real` are padding.
    """
    final, ongoing = real & terminal, real & ~terminal
    count = ongoing.sum(0).clamp(min=1)
    (least, most), (least_final, most_final) = _extremes(rewards, ongoing), _extremes(rewards, final)
    mean = ((rewards * ongoing).sum(0) / count).clamp(least, most)
    spread = _DEVIATIONS * ((rewards - mean).abs() * ongoing).sum(0) / count
    survival = 1 - final.sum(0) / real.sum(0) / _LONGER
    horizon = 1 / (1 - gamma * survival).clamp(min=1 / _LONGEST_HORIZON)
    low = torch.minimum((mean - spread).maximum(least) * horizon, mean * horizon + (least - mean))
    high = torch.maximum((mean + spread).minimum(most) * horizon, mean * horizon + (most - mean))
    has_rate = ongoing.any(0)
    return low.where(has_rate, math.inf).minimum(least_final), high.where(has_rate, -math.inf).maximum(most_final)


def _extremes(values: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
    return values.where(chosen, math.inf).amin(0), values.where(chosen, -math.inf).amax(0)
