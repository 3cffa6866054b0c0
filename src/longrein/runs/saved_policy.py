"""A run's policy, apart from the run."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from longrein.assembly import components
from longrein.assembly.restored_policy import RestoredPolicy
from longrein.core.tree import Tree
from longrein.envs.replayable import env_actions
from longrein.envs.vector import put_checked
from longrein.evaluation import Scores, evaluate


class SavedPolicy(RestoredPolicy):
    """Plays one env deterministically, on the CPU. Loading it needs neither the env nor the checkpoint."""

    def __init__(
        self, run_dir: str | Path, best: bool = False, target_return: float | None = None, step: int | None = None
    ) -> None:
        super().__init__(run_dir, best, target_return, step)
        self.reset()

    def reset(self) -> None:
        """Call this when an episode begins."""
        self._player = self.player(1)
        self._last: np.ndarray | None = None

    def act(self, observation: Tree, reward: float = 0.0) -> Any:
        """The action for a raw observation. `reward` is the previous step's, for policies that use it."""
        batch = self.spaces.new_observations(1)
        put_checked(batch, 0, observation)
        if self._last is not None:
            self._player.record(self._last, np.full(1, reward, np.float64))
        self._last = self._player.act(batch)
        (action,) = env_actions(self.spaces.action, self._last.copy())
        return action if isinstance(action, np.ndarray) else int(action)

    def evaluate(self, episodes: int | None = None, make_env: Callable[[], gymnasium.Env] | None = None) -> Scores:
        """On the seeds of the run's own evaluations."""
        settings = self.config["eval"]
        if make_env is None:
            env = components.make_env(self.config)
            env.spaces()  # explains an env that cannot be made
            make_env = env.make
        count = episodes or settings["episodes"]
        return evaluate(
            self.context, self.network, self.hooks, make_env, count, settings["max_steps"], epsilon=settings["epsilon"]
        )
