"""How far a run has come."""

import numpy as np
import torch

from longrein.core import schedules
from longrein.core.schedules import Schedule
from longrein.core.state.strictly import require_entries, require_like


class Clock:
    """Counts steps towards `total`, and keeps scheduled values current.

    An update on a rollout reads its schedules at the step where that rollout began. Otherwise a learning rate that
    falls to 0 would waste the last rollout.
    """

    rollout: int | None = None  # the steps of one rollout, over all envs

    def __init__(self, total: int = 1_000_000) -> None:
        self.total = total
        self.step = 0
        self._followers: list[tuple[Schedule, torch.Tensor]] = []

    def advance(self, steps: int) -> None:
        before = self._step_for_updates()
        self.step += steps
        if self._step_for_updates() != before:
            self._refresh()

    def read(self, schedule: Schedule) -> float:
        return schedule(self.step, self.total)

    def read_at(self, schedule: Schedule, steps: range) -> np.ndarray:
        return np.array([schedule(step, self.total) for step in steps], float)

    def read_for_updates(self, schedule: Schedule) -> float:
        return schedule(self._step_for_updates(), self.total)

    def follow(self, value: float | str | Schedule, device: torch.device) -> torch.Tensor:
        """Return a scalar tensor that always holds the schedule's value for updates, so a pure step can read it."""
        schedule = schedules.parse(value)
        tensor = torch.tensor(self.read_for_updates(schedule), device=device)
        if not schedule.constant:
            self._followers.append((schedule, tensor))
        return tensor

    def has_followers(self) -> bool:
        return bool(self._followers)

    def state_dict(self) -> dict[str, int]:
        return {"step": self.step}

    def load_state_dict(self, state: dict[str, int]) -> None:
        require_entries(state, ["step"])
        require_like(state["step"], self.step, "step")
        self.step = state["step"]
        self._refresh()

    def _step_for_updates(self) -> int:
        return max(self.step - 1, 0) // self.rollout * self.rollout if self.rollout else self.step

    def _refresh(self) -> None:
        for schedule, tensor in self._followers:
            tensor.fill_(self.read_for_updates(schedule))
