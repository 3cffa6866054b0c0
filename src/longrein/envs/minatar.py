"""MinAtar. Importing this module registers its envs."""

from typing import Any

import gymnasium
from minatar.gym import register_envs

if "MinAtar/Breakout-v1" not in gymnasium.registry:
    register_envs()


class FreshStart(gymnasium.Wrapper):
    """Clears MinAtar's sticky action at a seeded reset. It would otherwise carry over, and a replay could differ."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self.get_wrapper_attr("game").last_action = 0
        return super().reset(seed=seed, options=options)
