"""A run's policy, apart from the run."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from longrein.config import building
from longrein.core.component import Context
from longrein.core.heads import Heads
from longrein.core.spaces import Spaces
from longrein.core.tree import Tree
from longrein.envs.replayable import env_actions
from longrein.envs.vector import put_checked
from longrein.errors import ConfigError
from longrein.evaluation import Player, Scores, evaluate
from longrein.loop import Experiment
from longrein.runs import tensor_files
from longrein.runs.directory import RunDirectory


def snapshot(experiment: Experiment, spaces: Spaces) -> dict[str, Any]:
    """All that `SavedPolicy` needs beside the config. `spaces` are the env's own."""
    heads = experiment.agent.context.heads
    return {
        "step": experiment.clock.step,
        "spaces": spaces.describe(),
        "heads": {name: getattr(heads, name).tolist() for name in ("gamma", "strength", "episodic")},
        "window": experiment.agent.context.window,
        "policy": experiment.agent.policy.state_dict(),
        "hooks": experiment.hooks.observers().state_dict(),
    }


class SavedPolicy:
    """Plays one env deterministically, on the CPU. Loading it needs neither the env nor the checkpoint."""

    def __init__(self, run_dir: str | Path, best: bool = False, target_return: float | None = None) -> None:
        directory = RunDirectory.open(run_dir)
        path = directory.best_policy_file if best else directory.policy_file
        if not path.exists():
            raise ConfigError(f"{directory.path} has no {path.name} yet.")
        saved = tensor_files.load(path)
        self.config = directory.config()
        if target_return is not None:
            if "target_return" not in self.config["agent"]:
                raise ConfigError(f"agent={self.config['groups']['agent']} does not take a target return.")
            self.config["agent"]["target_return"] = target_return
        self.step: int = saved["step"]
        self.spaces = Spaces.from_description(saved["spaces"])
        context = Context(self.spaces, seed=self.config["seed"], heads=Heads(**saved["heads"]), window=saved["window"])
        context.clock.total = self.config["steps"]
        context.clock.advance(self.step)
        observers = {name: self.config["hook"][name] for name in saved["hooks"]["by_name"]}
        self.hooks, context = building.make_hooks(observers, context)
        self.hooks.load_state_dict(saved["hooks"])
        self.context = context
        self.network = building.make_agent(self.config, context)[0].policy.eval()
        self.network.load_state_dict(saved["policy"])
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

    def player(self, count: int) -> Player:
        return Player(self.context, self.network, self.hooks, count)

    def evaluate(self, episodes: int | None = None, make_env: Callable[[], gymnasium.Env] | None = None) -> Scores:
        """On the seeds of the run's own evaluations."""
        settings = self.config["eval"]
        if make_env is None:
            env = building.make_env(self.config)
            env.spaces()  # explains an env that cannot be made
            make_env = env.make
        count = episodes or settings["episodes"]
        return evaluate(self.context, self.network, self.hooks, make_env, count, settings["max_steps"])
