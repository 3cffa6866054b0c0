"""A run's policy, apart from the run."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from longrein.assembly.components import evaluation_envs
from longrein.assembly.env_check import require_same_spaces
from longrein.assembly.restored_policy import RestoredPolicy
from longrein.assembly.settings import Eval
from longrein.core import tree
from longrein.core.spaces import MASK, OWN
from longrein.core.tree import Tree
from longrein.envs import masks
from longrein.envs.checking import put_checked
from longrein.errors import LongreinError
from longrein.evaluation import Evaluation, Scores

log = logging.getLogger(__name__)


class SavedPolicy(RestoredPolicy):
    """Plays one env deterministically, on the CPU. Loading it needs neither the env nor the checkpoint."""

    def __init__(
        self, run_dir: str | Path, best: bool = False, target_return: float | None = None, step: int | None = None
    ) -> None:
        super().__init__(run_dir, best, target_return, step)
        if self.edits:
            log.warning(f"{', '.join(self.edits)} changed after this policy was trained.")
        self.reset()

    def reset(self) -> None:
        """Call this when an episode begins."""
        self._player = self.player(1)
        self._last: np.ndarray | None = None

    def act(self, observation: Tree, reward: float | None = None, action_mask: Any = None) -> Any:
        """The action for a raw observation.

        A policy that reads rewards needs the previous step's `reward`, except at an episode's start. One that learned
        with masks needs `action_mask`, unless that is part of the observation.
        """
        if reward is None and self._last is not None and self._player.reads_rewards:
            raise LongreinError(
                "This policy reads the last reward, so call act(observation, reward). If an episode has just begun, "
                "call reset() first."
            )
        if self.spaces.masked:
            if action_mask is None and (action_mask := next(iter(masks.offered(observation, None)), None)) is None:
                raise LongreinError("This policy learned with action masks, so pass act() the action_mask.")
            observation = {
                OWN: observation,
                MASK: masks.checked(action_mask, self.spaces.actions, np.zeros(1, bool))[0],
            }
        elif action_mask is not None:
            raise LongreinError("This policy learned without env.action_mask=true, and takes no action_mask.")
        batch = self.spaces.new_observations(1)
        put_checked(batch, 0, observation, self.spaces.layout)
        if self._last is not None:
            self._player.record(self._last, np.full(1, 0.0 if reward is None else reward, np.float64))
        self._last = self._player.act(batch)
        (action,) = self.spaces.for_envs(self._last.copy())
        return tree.apply(lambda part: part if isinstance(part, np.ndarray) else int(part), action)

    def evaluate(
        self, episodes: int | None = None, make_env: Callable[[], gymnasium.Env] | None = None, name: str | None = None
    ) -> Scores:
        """On the seeds of the run's evaluations, unless those chose this policy. `name` picks one of `eval.envs`."""
        recipe: Any = evaluation_envs(self.config)[f"{name}/" if name else ""]
        if make_env is None:
            require_same_spaces(self.spaces, recipe)
        else:
            recipe.make, recipe.exclusive, recipe.batched = make_env, False, False
        settings = self.config["eval"] | {"episodes": episodes or self.config["eval"]["episodes"] or Eval.episodes}
        return Evaluation(self.context, self.network, self.hooks, settings, held_out=self.was_chosen).on(recipe)
