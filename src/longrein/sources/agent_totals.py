"""The statistics of episodes with several agents."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from longrein.core.groups import Roster, Status
from longrein.core.state import Stateful
from longrein.envs.infos import AgentInfos
from longrein.sources.tally import Tally


class AgentTotals(Stateful):
    """Sums each agent's rewards and info entries over an episode, and averages them over the agents that took part.

    `rules` and `sums` are passed to `Tally`.
    """

    transient = ("_roster",)

    def __init__(self, roster: Roster, envs: int, rules: Mapping[str, str], sums: Mapping[str, str] | None) -> None:
        self._roster, shape = roster, (envs, len(roster.agents))
        self.returns, self.took_part, self.lengths = np.zeros(shape), np.zeros(shape, bool), np.zeros(envs, int)
        self.tally = Tally(rules, self.returns.size, sums)

    def add(self, acted: np.ndarray, status: Status, infos: Sequence[dict[str, Any]], moved: np.ndarray) -> None:
        """Add a step of the envs that `moved`, in which these agents `acted`."""
        self.lengths += moved
        self.returns += status.reward * moved[:, None]
        self.took_part |= (acted | status.ended | (status.reward != 0)) & moved[:, None]
        self.tally.add(AgentInfos(infos, self._roster.agents), moved.repeat(acted.shape[1]))

    def take(self, envs: np.ndarray, ours: np.ndarray) -> dict[str, np.ndarray]:
        """End the episodes of these envs, and return their statistics for the agents that are `ours`.

        `ours` is an `[envs, agents]` mask. In a game against an opponent, `lead` is our return minus theirs.
        """
        figures, width = defaultdict(list), ours.shape[1]
        for env in np.flatnonzero(envs).tolist():
            returns, counted = self.returns[env], self.took_part[env] & ours[env]
            figures["return"].append(_mean(returns[counted]))
            figures["length"].append(self.lengths[env])
            if not ours[env].all():
                figures["lead"].append(figures["return"][-1] - _mean(returns[self.took_part[env] & ~counted]))
            for group in self._roster.groups:
                if (members := counted[group.columns]).any():
                    figures[f"{group.name}/return"].append(_mean(returns[group.columns][members]))
            for name, values in self.tally.take(env * width + np.flatnonzero(counted)).items():
                if len(values):
                    figures[name].append(_mean(values))
        self.tally.take(np.flatnonzero(envs.repeat(width)))
        self.returns[envs], self.took_part[envs], self.lengths[envs] = 0, False, 0
        return {name: np.array(values) for name, values in figures.items()}


def _mean(values: np.ndarray) -> float:
    return float(values.sum()) / max(len(values), 1)
