"""How far a run has come."""

import torch

from longrein.core import schedules
from longrein.core.schedules import Schedule
from longrein.core.state.strictly import require_same_layout


class Clock:
    """Counts steps towards `total`, and keeps scheduled values current."""

    def __init__(self, total: int = 1_000_000) -> None:
        self.total = total
        self.step = 0
        self._followers: list[tuple[Schedule, torch.Tensor]] = []

    def advance(self, steps: int) -> None:
        self.step += steps
        for schedule, tensor in self._followers:
            tensor.fill_(self.read(schedule))

    def read(self, schedule: Schedule) -> float:
        return schedule(self.step, self.total)

    def follow(self, value: float | str | Schedule, device: torch.device) -> torch.Tensor:
        """A scalar tensor that always holds the schedule's value, so a pure step can read it."""
        schedule = schedules.parse(value)
        tensor = torch.tensor(self.read(schedule), device=device)
        if not schedule.constant:
            self._followers.append((schedule, tensor))
        return tensor

    def state_dict(self) -> dict[str, int]:
        return {"step": self.step}

    def load_state_dict(self, state: dict[str, int]) -> None:
        require_same_layout(state, self.state_dict())
        self.advance(state["step"] - self.step)
