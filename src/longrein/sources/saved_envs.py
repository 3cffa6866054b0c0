"""The envs' entry in a source's saved state."""

from typing import Any

from longrein.core.state import Stateful
from longrein.core.state.strictly import entry, require_entries, require_like
from longrein.envs.vector import Restored

_CARRIED = ("at_seeding", "earlier", "own")


class _Carrier(Stateful):
    """Saves an env's state as a component's is saved, so that it may hold values such as generators and deques."""

    def __init__(self) -> None:
        self.value: Any = None


def packed(states: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Convert a vector env's state to the form that a checkpoint holds."""
    envs = [dict(state) for state in states]
    for state in envs:
        carrier = _Carrier()
        carrier.value = {name: state.pop(name) for name in _CARRIED}
        state["carried"] = carrier.state_dict()
    return envs


def unpacked(source: dict[str, Any], count: int) -> list[dict[str, Any]]:
    """Return the vector env's state from a source's saved state, which must have `count` entries for its envs."""
    require_entries(source, ["envs"], optional=source)
    require_like(source["envs"], [None] * count, "envs")
    envs = []
    for row, saved in enumerate(source["envs"]):
        with entry(f"envs.{row}"):
            require_entries(saved, ["seedings", "actions", "reward_sum", "shown", "carried"], optional=["generators"])
            (carrier := _Carrier()).load_state_dict(saved["carried"])
            require_entries(carrier.value, _CARRIED)
            envs.append(saved | carrier.value)
    return envs


def losses(restored: Restored) -> list[str]:
    """Say what was not restored exactly."""
    causes, lost = list(dict.fromkeys(restored.causes)), restored.lost
    if not lost.any():
        return causes
    return [f"{lost.sum()} of {len(lost)} envs could not be restored, and began a new episode ({'; '.join(causes)})"]
