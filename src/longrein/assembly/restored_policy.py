"""What a run stores of its policy, and the policy built again from that."""

from pathlib import Path
from typing import Any

from longrein.assembly.components import make_agent, make_hooks
from longrein.assembly.stored import completed
from longrein.core.component import Context
from longrein.core.heads import Heads
from longrein.core.spaces import Spaces
from longrein.core.state.strictly import MisfitError, entry, load_module
from longrein.errors import ConfigError, LongreinError
from longrein.evaluation import Player
from longrein.loop import Experiment
from longrein.store import tensor_files
from longrein.store.directory import RunDirectory


def snapshot(experiment: Experiment, spaces: Spaces) -> dict[str, Any]:
    """All that `RestoredPolicy` needs beside the config. `spaces` are the env's own."""
    heads = experiment.agent.context.heads
    return {
        "step": experiment.clock.step,
        "spaces": spaces.describe(),
        "heads": {name: getattr(heads, name).tolist() for name in ("gamma", "strength", "episodic")},
        "window": experiment.agent.context.window,
        "policy": experiment.agent.policy.state_dict(),
        "hooks": experiment.hooks.observers().state_dict(),
    }


class RestoredPolicy:
    """A run's network and observation hooks, on the CPU. It needs neither the env nor the checkpoint."""

    def __init__(self, run_dir: str | Path, best: bool = False, target_return: float | None = None) -> None:
        directory = RunDirectory.open(run_dir)
        path = directory.best_policy_file if best else directory.policy_file
        if not path.exists():
            raise ConfigError(f"{directory.path} has no {path.name} yet.")
        saved = tensor_files.load(path)
        self.config = completed(directory.config())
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
        self.hooks, context = make_hooks(observers, context)
        self.context = context
        self.network = make_agent(self.config, context)[0].policy.eval()
        try:
            with entry("hooks"):
                self.hooks.load_state_dict(saved["hooks"])
            with entry("policy"):
                load_module(self.network, saved["policy"])
        except MisfitError as error:
            raise LongreinError(f"{path} does not fit this code: {error}.") from error

    def player(self, count: int) -> Player:
        return Player(self.context, self.network, self.hooks, count)
