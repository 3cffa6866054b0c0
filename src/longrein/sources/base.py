"""The interface of an experience source."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import ClassVar

from longrein.agents import Agent
from longrein.buffers import Buffer
from longrein.core.component import Component, Context
from longrein.core.experience import Step
from longrein.hooks import Hooks
from longrein.networks import Policy


class Source(Component, ABC):
    """Produces steps, and moves the run's clock. Hooks run inside it, and may read `buffer`."""

    group = "source"
    transient: ClassVar[tuple[str, ...]] = ("policy", "hooks", "buffer", "losses", "may_go_on", "agent")

    def __init__(self, context: Context, policy: Policy, hooks: Hooks | None, buffer: Buffer | None) -> None:
        super().__init__(context)
        self.policy, self.hooks, self.buffer = policy, hooks or Hooks(), buffer
        self.agent: Agent | None = None  # whose policy it is, where the source is part of an experiment
        self.losses: list[str] = []  # what the last `load_state_dict` could not restore exactly
        # Where it is set and holds, nobody waits for the turn to end, so its steps may come as one `Stretch`.
        self.may_go_on: Callable[[], bool] | None = None

    @abstractmethod
    def collect(self) -> Iterable[Step]:
        """The steps of one turn of the loop."""

    def release(self) -> None:
        """Close the envs, since no more steps will be collected. The state can still be saved."""

    def close(self) -> None:
        """Release the envs."""
