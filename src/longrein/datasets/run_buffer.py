"""A run's buffer as episodes."""

from pathlib import Path
from typing import Any

import numpy as np

from longrein import buffers
from longrein.buffers.storage import saved_episodes
from longrein.core import tree
from longrein.core.component import Context
from longrein.core.history import History
from longrein.core.spaces import Spaces
from longrein.core.traits import Trait
from longrein.datasets.dataset import Episode
from longrein.errors import ConfigError
from longrein.store import migrations, tensor_files
from longrein.store.directory import RunDirectory


class RunBuffer:
    """The experience in a run's buffer at its last checkpoint, with actions and rewards in the env's units."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._directory = RunDirectory(path)
        config = self._directory.config()
        self.env: dict[str, Any] | None = config["env"]
        self.eval_env = self.kept_parts = None
        self._num_envs = 1 if config["dataset"] else config["env"]["num_envs"] // config["processes"]
        self._shares = 1 if config["dataset"] else config["processes"]
        advice = f"Record its policy instead: longrein collect {path} --episodes 100 --out DIR"
        if not self._keeps_experience(config["buffer"]["_target_"]):
            raise ConfigError(f"The run {path} is on-policy, and keeps no buffer to learn from. {advice}")
        if not (self._directory.checkpoint_file.exists() and self._directory.policy_file.exists()):
            raise ConfigError(f"The run {path} has no checkpoint, which is where its buffer would be.")
        policy = tensor_files.load_policy(self._directory.policy_file)
        if "groups" in policy:
            raise ConfigError(f"The run {path} has several agents, and a dataset holds the episodes of only one.")
        if observers := policy["hooks"]["by_name"]:
            raise ConfigError(f"The run {path} stored observations as hook {next(iter(observers))} made them. {advice}")
        self._stored = Spaces.from_description(policy["spaces"])
        self._history = History.of(self._stored)
        self.spaces = self._history.single if self._history else self._stored

    def _keeps_experience(self, buffer: str) -> bool:
        """Whether the run's buffer keeps its experience, found without importing the user's classes.

        Before format 3, a run did not record this for a user's buffer, which is then assumed to keep it.
        """
        stock = getattr(buffers, buffer.removeprefix("longrein.buffers."), None)
        return Trait.LASTING_STORE in stock.offers if stock else self._directory.record().get("keeps_experience", True)

    def episodes(self) -> list[Episode]:
        checkpoint = tensor_files.load(self._directory.checkpoint_file)
        others = (self._directory.rank_file(checkpoint["shares"], rank) for rank in range(1, self._shares))
        return [
            episode for each in (checkpoint, *map(tensor_files.load, others)) for episode in self._episodes_in(each)
        ]

    def _episodes_in(self, checkpoint: dict[str, Any]) -> list[Episode]:
        state = migrations.upgrade_checkpoint(checkpoint, self._directory.config())["experiment"]["buffer"]["storage"]
        episodes = []
        for part in saved_episodes(state, Context(self._stored, self._num_envs)):
            observed = tree.apply(lambda a, b: np.concatenate([a, b[-1:]]), part.observation, part.next_observation)
            observed = self._history.newest(observed) if self._history else observed
            whole = bool(part.time[0] == 0 and part.env_done[-1])
            terminated, truncated = part.env_terminated, part.env_truncated
            truncated[-1] |= ~terminated[-1]
            episodes.append(Episode(observed, part.env_action, part.env_reward, terminated, truncated, whole))
        return episodes
