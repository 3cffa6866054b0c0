"""The learner of one group of agents."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from longrein.core import tree
from longrein.core.experience import Batch, Step
from longrein.core.groups import GOES_ON, OTHER_ACTIONS, PRESENT
from longrein.learner import Learner
from longrein.networks.encoder import flatten


@dataclass(frozen=True)
class GroupLearner(Learner):
    """The learner of a group of agents, some of which may have no transition at a step.

    It stores every agent's row of a step, but the agent and the signals observe only the rows that hold a transition.
    For a critic of joint actions, it adds the other agents' actions to each batch. It finds them in the buffers of
    `all_groups`, which hold the same steps.
    """

    all_groups: list["GroupLearner"] = field(default_factory=list, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self._reads_other_actions():
            self.buffer.storage.returned.append("slot")

    def show(self, step: Step) -> None:
        present = step.columns[PRESENT]
        if present.all():
            super().show(step)
        elif len(rows := np.flatnonzero(present)):
            super().show(Step._make([*tree.take(step.arrays, rows), [step.info[row] for row in rows.tolist()]]))

    def label(self, batch: Batch) -> Batch:
        batch = super().label(batch)
        if not self._reads_other_actions():
            return batch
        slots, length = batch.columns["slot"].cpu().numpy(), batch.mask.shape[1]
        taken, following = self._other_actions(slots[:, 0], False), self._other_actions(slots[:, -1], True)
        return batch._replace(
            observation=batch.observation | {OTHER_ACTIONS: taken[:, None].expand(-1, length, -1)},
            next_observation=batch.next_observation | {OTHER_ACTIONS: following[:, None].expand(-1, length, -1)},
        )

    def _reads_other_actions(self) -> bool:
        return bool(self.agent.context.team and self.agent.context.team.joint_action_size)

    def _other_actions(self, slots: np.ndarray, are_next: bool) -> Tensor:
        """Return all agents' actions at the steps in these slots, with zeros for the slot's agent and any absent one.

        These are the stored actions. With `are_next`, they are the target actions for the next observations instead.
        """
        steps, seats = np.divmod(slots, self.agent.context.agents)
        parts = []
        for group in self.all_groups:
            storage, count = group.buffer.storage, group.agent.context.agents
            theirs = steps[:, None] * count + np.arange(count)
            counts = storage.columns[GOES_ON if are_next else PRESENT][theirs]
            if group is self:
                counts[np.arange(len(slots)), seats] = False
            if are_next:
                observation = flatten(storage.read("next_observation", theirs))
                actions = group.agent.target_action(observation).unflatten(0, theirs.shape)
            else:
                actions = storage.read("action", theirs)
            parts.append((actions * self.agent.context.tensors(counts).unsqueeze(-1)).flatten(1))
        return torch.cat(parts, 1)
