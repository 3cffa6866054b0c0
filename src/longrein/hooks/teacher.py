"""Labelling the states that a student visits with a teacher's actions."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from longrein.buffers import Buffer
from longrein.core import tree
from longrein.core.component import Context
from longrein.core.experience import Step
from longrein.core.history import History
from longrein.core.ranges import Location
from longrein.core.spaces import same_space
from longrein.core.traits import Trait
from longrein.errors import ConfigError
from longrein.hooks.base import Hook


class Teacher(Hook):
    """Stores the action of another run's policy in place of the one that the env received.

    Args:
        run: The directory of the run whose last policy is the teacher.

    Metrics:
        disagreement: The mean distance from the teacher's action in half-ranges, or the share of discrete actions that
            differ from it.
    """

    offers = (Trait.DEMONSTRATIONS,)
    needs = (Trait.IMITATION, Trait.RAW_OBSERVATIONS)
    sees_masks = True
    transient = ("_layout", "_history")

    def __init__(self, context: Context, *, run: Location) -> None:
        super().__init__(context)
        teacher, spaces = context.load_policy(run), context.spaces
        self._history = None if teacher.spaces.stacking else History.of(spaces)  # if only the student has one
        spaces = self._history.single if self._history else spaces
        if not (
            same_space(teacher.spaces.layout, spaces.layout, bounds=False)
            and same_space(teacher.spaces.action_layout, spaces.action_layout, bounds=True)
        ):
            raise ConfigError(
                f"The teacher {run} was trained on {teacher.config['env']['id']}, whose spaces or masks differ."
            )
        self._layout = teacher.spaces.layout  # Its Dict may have the same keys in another order.
        self.player = teacher.player(context.num_envs)  # checkpointed with its weights, in case that run goes on

    @classmethod
    def option_conflicts(cls, options: Mapping[str, Any], context: Context) -> list[tuple[str, dict[str, Any]]]:
        cls(context, **options)
        return []

    def __call__(self, step: Step, buffer: Buffer) -> Mapping[str, Any]:
        self.player.reset(step.time == 0)
        observation = self._history.newest(step.observation) if self._history else step.observation
        label = self.player.act(tree.apply(lambda _, leaf: leaf.copy(), self._layout, observation))
        self.player.record(step.env_action.copy(), step.env_reward.copy())
        actions = self.context.spaces.actions
        gap = actions.to_agent(label) - actions.to_agent(step.env_action)
        self.log(disagreement=np.abs(gap).mean() if actions.dtype.kind == "f" else (gap != 0).mean())
        return {"action": label}
