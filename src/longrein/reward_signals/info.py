"""An entry of the env's info as a reward."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field
from torch import Tensor

from longrein.core.component import Context
from longrein.core.experience import Batch, Step
from longrein.envs.infos import column
from longrein.errors import ConfigError, NonFiniteError
from longrein.reward_signals.base import RewardSignal

Key = Annotated[str, Field(min_length=1)]
_PATIENCE = 1000  # An entry that has not appeared after this many steps of an episode counts as missing.


class InfoReader(RewardSignal):
    """A signal that records an entry of each step's info, and has its sum over each episode logged.

    Args:
        key: The entry of the info. With null it is the signal's name. A step that lacks it counts as 0.
        rare: Whether whole episodes may pass without the entry. Otherwise the run stops with an error if its first
            episode has none, since the key is then probably misspelt.
    """

    options_about_the_env: ClassVar[tuple[str, ...]] = ("key", "rare")
    takes_several_agents = True  # A row without a transition has an empty info.

    def __init__(self, context: Context, *, key: Key | None = None, rare: bool = False, **shared: Any) -> None:
        super().__init__(context, **shared)
        self.key, self.rare = key or context.name, rare
        self.has_come = False

    def record(self, step: Step) -> np.ndarray:
        values = np.zeros(len(step.reward))
        if (found := column(step.info, self.key)) and len(found[0]):
            values[found[0]], self.has_come = found[1], True
            if not np.isfinite(values).all():
                raise NonFiniteError(f"The env's info[{self.key!r}] is NaN or infinite.")
        elif not (self.has_come or self.rare) and (step.env_done.any() or step.time.max() >= _PATIENCE):
            own, others = f"reward_signal.{self.context.name}", ", ".join(map(str, step.info[0])) or "none"
            raise ConfigError(
                f"{own}.key={self.key}, but no step's info has had that entry. The last step's entries: {others}. "
                f"Start a new run with the right key or, if the env seldom gives this entry, with {own}.rare=true."
            )
        return values


class Info(InfoReader):
    """Pays an entry of each step's info.

    The entry's sum over an episode is logged under the signal's name, as `episode/NAME` and `eval/NAME`.

    Args:
        key: The entry of the info. A step that lacks it counts as 0.
        penalty: Pay minus the entry, so that the agent avoids it.
        normalize: In a run without the signal `extrinsic`, whether the rewards of all signals are normalised. With null
            they are, unless `agent.support` is set.
    """

    def __init__(
        self, context: Context, *, penalty: bool = False, normalize: bool | None = None, **shared: Any
    ) -> None:
        super().__init__(context, **shared)
        self.penalty, self.normalizes_all = penalty, normalize

    @classmethod
    def option_conflicts(cls, options: Mapping[str, Any], context: Context) -> list[tuple[str, dict[str, Any]]]:
        if options["key"] is None:
            return [("it needs the name of an entry of the env's info", {"key": "NAME"})]
        return super().option_conflicts(options, context)

    def reward(self, batch: Batch) -> Tensor:
        return -self.recorded(batch) if self.penalty else self.recorded(batch)
