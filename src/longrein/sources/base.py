"""The interface of an experience source."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import ClassVar

from longrein.core.component import Component, Context
from longrein.core.experience import Step
from longrein.hooks import Hooks
from longrein.learner import Learner


class Source(Component, ABC):
    """Produces steps for a learner, and moves the run's clock. Hooks run inside it."""

    group = "source"
    transient: ClassVar[tuple[str, ...]] = ("learner", "learners", "policy", "hooks", "buffer", "losses", "may_go_on")

    def __init__(self, context: Context, learner: Learner, hooks: Hooks) -> None:
        super().__init__(context)
        self.learner, self.hooks = learner, hooks
        self.learners = {"": learner}  # with several agents, one for each group by its name
        self.policy, self.buffer = learner.agent.policy, learner.buffer
        self.losses: list[str] = []  # what the last `load_state_dict` could not restore exactly
        self.may_go_on: Callable[[], bool] | None = None

    def collect_blocks_while(self, is_quiet: Callable[[], bool]) -> None:
        """Let `collect` go on until the next batch is due, while `is_quiet` holds and no part needs single steps.

        The steps then come as one `StepBlock`, so that storing them costs one call.
        """
        if self.learner.takes_blocks() and not self.hooks.take_part_in_steps:
            self.may_go_on = is_quiet

    @abstractmethod
    def collect(self) -> Iterable[Step]:
        """The steps of one turn of the loop."""

    def experience(self) -> Iterable[tuple[Learner, Iterable[Step]]]:
        """Each learner with its steps of one turn of the loop."""
        return ((self.learner, self.collect()),)

    def use_device_path(self) -> str | None:
        """Have `collect` return tensors if the env gives them and all parts take them.

        If the env gives tensors, return a log line that says which path is used, and why.
        """
        return None

    def settle(self) -> None:
        """Check the steps that were collected on the device since the last call, and log their episodes."""

    def release(self) -> None:
        """Close the envs, since no more steps will be collected. The state can still be saved."""

    def close(self) -> None:
        """Close the envs, unless `release` has done so."""
