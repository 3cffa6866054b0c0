"""The set of reward signals that a run uses."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from longrein.core.experience import Batch, Step
from longrein.core.heads import Heads, Weights
from longrein.core.state import Stateful
from longrein.errors import LongreinError, NonFiniteError
from longrein.reward_signals.base import RewardSignal
from longrein.reward_signals.cost import Cost
from longrein.reward_signals.info import InfoReader
from longrein.reward_signals.normalization import RewardNormalizer

_STORED_AS = {"f": np.float32, "i": np.int64, "u": np.int64, "b": np.bool_}


class Signals(Stateful):
    """A run's reward signals, in the order of the signal axis. They see observations without the action mask.

    The extrinsic signal decides whether all rewards are normalised. If there is none, `normalize` does.
    """

    transient = ("_masked", "_heads", "recorders", "costs", "sums")

    normalizer: RewardNormalizer | None = None
    weights: Weights | None = None  # the heads' present weights, or None while they have their initial ones

    def __init__(self, signals: Mapping[str, RewardSignal], masked: bool = False, normalize: bool = False) -> None:
        self.by_name, self._masked = dict(signals), masked
        self.recorders = [signal for signal in signals.values() if signal.has_record()]
        self.costs = {name: signal for name, signal in signals.items() if isinstance(signal, Cost)}
        # The entries of the info whose sums over each episode are logged, by the names of their signals.
        self.sums = {name: signal.key for name, signal in signals.items() if isinstance(signal, InfoReader)}
        settings = [(each.gamma, each.episodic, each.context.device) for each in signals.values()]
        gamma, episodic, devices = zip(*settings, strict=True)
        stated = [each.normalizes_all for each in signals.values() if each.normalizes_all is not None]
        normalize = stated[0] if stated else normalize
        strength, peak = zip(*self._present_weights(), strict=True)
        is_cost = [name in self.costs for name in signals]
        self._heads = Heads(gamma, strength, episodic, devices[0], list(signals), normalize, peak, is_cost)
        if normalize:
            self.normalizer = RewardNormalizer(self._heads)
        for signal in signals.values():
            signal.on_new_weight = self._follow_weights

    def heads(self) -> Heads:
        """Return the description of the value heads, which an agent's context must hold."""
        return self._heads

    def record(self, step: Step) -> Step:
        """Return the step with a column for each signal that records values."""
        if not self.recorders:
            return step
        seen = (step.without_masks() if self._masked else step).read_only()
        return step._replace(
            columns=step.columns | {each.recorded_column: _recorded(each, seen) for each in self.recorders}
        )

    def label(self, batch: Batch) -> Batch:
        """Return the batch with its `signals` filled in, using the signals' current networks."""
        seen = batch.without_masks() if self._masked else batch
        each = [signal.label(seen) for signal in self.by_name.values()]
        rewards = each[0].unsqueeze(-1) if len(each) == 1 else torch.stack(each, -1)
        for cost in self.costs.values():
            if cost.is_due(batch):
                cost.adjust(self._heads.without_costs(rewards)[batch.mask])
        self._follow_weights()
        return batch._replace(signals=self.normalizer(rewards, batch) if self.normalizer else rewards)

    def observe(self, step: Step) -> None:
        for signal in self.by_name.values():
            signal.observe(step.without_masks() if self._masked else step)

    def see_episodes(self, totals: Mapping[str, np.ndarray]) -> None:
        """Pass the training episodes that have just ended to the cost signals. `totals` has their sums by signal."""
        for name, cost in self.costs.items():
            cost.add_episodes(totals[name])

    def agree_on_entries(self) -> None:
        """Count an entry of the info as having appeared if it has in any of the run's processes."""
        for signal in self.by_name.values():
            if isinstance(signal, InfoReader):
                signal.has_come = signal.context.world.any(signal.has_come)

    def entries_that_have_come(self) -> list[str]:
        """Return the names of the signals whose entry of the info has appeared during training."""
        return [name for name, signal in self.by_name.items() if isinstance(signal, InfoReader) and signal.has_come]

    def update(self, batch: Batch) -> None:
        for signal in self.by_name.values():
            signal.update(batch.without_masks() if self._masked else batch)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for signal in self.by_name.values():
            signal.on_new_weight = None  # Loading a signal assigns its strength.
        first = self._heads.first_weights
        super().load_state_dict(state)
        self._heads.reweigh(self.weights or first)
        for signal in self.by_name.values():
            signal.on_new_weight = self._follow_weights

    def _present_weights(self) -> Weights:
        return [signal.objective_weights() for signal in self.by_name.values()]

    def _follow_weights(self) -> None:
        if (weights := self._present_weights()) != self._heads.weights:
            self.weights = weights
            self._heads.reweigh(weights)


def _recorded(signal: RewardSignal, step: Step) -> np.ndarray:
    """Call a signal's `record`, and return a checked copy of its result."""
    result, count, name = signal.record(step), len(step.reward), f"{type(signal).__name__}.record"
    try:
        values = np.asarray(result.detach().cpu() if isinstance(result, Tensor) else result)
    except (TypeError, ValueError):
        values = np.asarray(None)
    if values.dtype.kind not in _STORED_AS or values.shape[:1] != (count,):
        found = f"the shape {list(values.shape)}" if values.dtype.kind in _STORED_AS else f"{result!r:.60}"
        raise LongreinError(f"{name} must return numbers with a row for each of {count} envs, but it returned {found}.")
    values = values.astype(_STORED_AS[values.dtype.kind])
    if not np.isfinite(values).all():
        raise NonFiniteError(f"{name} returned a NaN or an infinite value.")
    return values
