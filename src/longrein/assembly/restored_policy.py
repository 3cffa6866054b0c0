"""What a run stores of its policy, and the policy built again from that."""

import io
import pickle
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import cloudpickle
import torch

from longrein.assembly.components import make_agent, make_hooks
from longrein.assembly.stored import config_of
from longrein.core.component import Context
from longrein.core.heads import Heads
from longrein.core.spaces import Spaces
from longrein.core.state.strictly import MisfitError, entry, load_module
from longrein.errors import ConfigError, LongreinError
from longrein.evaluation import Player
from longrein.hooks import Hooks
from longrein.loop import Experiment
from longrein.networks import MLP, Policy
from longrein.networks.normalizer import Normalizer
from longrein.store import files, secrets, tensor_files
from longrein.store.directory import RunDirectory


def snapshot(experiment: Experiment, spaces: Spaces) -> dict[str, Any]:
    """All that `RestoredPolicy` needs beside the config. `spaces` are the env's own."""
    return {
        "step": experiment.clock.step,
        "spaces": spaces.describe(),
        "heads": experiment.agent.context.heads.describe(),
        "window": experiment.agent.context.window,
        "policy": experiment.agent.policy.state_dict(),
        "hooks": experiment.hooks.observers().state_dict(),
    }


class RestoredPolicy:
    """A run's network and observation hooks, on the CPU. It needs neither the env nor the checkpoint."""

    def __init__(
        self, run_dir: str | Path, best: bool = False, target_return: float | None = None, step: int | None = None
    ) -> None:
        directory = RunDirectory.open(run_dir)
        path = _policy_file(directory, best, step)
        saved = tensor_files.load_policy(path)
        self.config = config_of(directory)
        if target_return is not None:
            if "target_return" not in self.config["agent"]:
                raise ConfigError(f"agent={self.config['groups']['agent']} does not take a target return.")
            self.config["agent"]["target_return"] = target_return
        self.step: int = saved["step"]
        self.was_chosen = best and saved.get("was_chosen", True)  # by its return on the run's evaluation seeds
        self.edits = directory.edits()
        self.spaces = Spaces.from_description(saved["spaces"])
        heads = Heads.from_description(saved["heads"])
        context = Context(self.spaces, seed=self.config["seed"], heads=heads, window=saved["window"])
        context.clock.total = self.config["steps"]
        context.clock.advance(self.step)
        observers = {name: self.config["hook"][name] for name in saved["hooks"]["by_name"]}
        context = replace(context, load_policy=RestoredPolicy)
        try:
            self.hooks, self.context = make_hooks(observers, context)
            self.network = make_agent(self.config, self.context)[0].policy.eval()
        except Exception:  # A constructor of the user's may have read something that is no longer there.
            if not directory.structure_file.exists() or target_return is not None:
                raise
            self.network, self.hooks = _load_structure(directory, context)
            self.context = replace(
                context, spaces=[context.spaces, *(h.shown for h in self.hooks.by_name.values())][-1]
            )
        try:
            with entry("hooks"):
                self.hooks.load_state_dict(saved["hooks"])
            with entry("policy"):
                load_module(self.network, saved["policy"])
        except MisfitError as error:
            raise LongreinError(f"{path} does not fit this code: {error}.") from error
        for module in self.network.modules():
            if isinstance(module, MLP):
                module.flattens_windows = saved.get("flattens_windows", True)
            elif isinstance(module, Normalizer):
                module.centres_in_float64 = saved.get("centres_in_float64", True)

    def player(self, count: int) -> Player:
        return Player(self.context, self.network, self.hooks, count)


def save_structure(directory: RunDirectory, experiment: Experiment) -> None:
    """The policy's objects, for when the user's constructors no longer run. Not every network can be pickled."""
    agent, content = experiment.agent, io.BytesIO()
    parts = [agent, experiment.exploration, agent.context.network, *experiment.hooks.observers().by_name.values()]
    if all(type(part).__module__.startswith(("longrein.", "torch.")) for part in [*parts, *agent.policy.modules()]):
        return
    with suppress(pickle.PicklingError, TypeError, AttributeError, RuntimeError):
        torch.save((agent.policy, experiment.hooks.detached(alone=True)), content, pickle_module=cloudpickle)
        if not secrets.occur_in(content.getvalue()):
            with files.atomic(directory.structure_file) as file:
                file.write(content.getvalue())


def _load_structure(directory: RunDirectory, context: Context) -> tuple[Policy, Hooks]:
    policy, hooks = torch.load(directory.structure_file, map_location="cpu", weights_only=False)
    for hook in hooks.by_name.values():
        hook.context = replace(context, spaces=hook.context.spaces, name=hook.context.name)
    for module in policy.modules():
        if isinstance(module, Normalizer):
            module.mean = module.mean.double()  # It was float32 before format 3.
        for heads in (each for each in vars(module).values() if isinstance(each, Heads)):
            vars(heads).update(vars(context.heads))  # They change while rewards are normalised.
    return policy.eval(), hooks


def _policy_file(directory: RunDirectory, best: bool, step: int | None) -> Path:
    if step is None:
        path = directory.best_policy_file if best else directory.policy_file
        if not path.exists():
            raise ConfigError(f"{directory.path} has no {path.name} yet.")
        return path
    if best:
        raise ConfigError("Ask for the best policy or for that of a step, not both.")
    snapshots = directory.snapshots()
    if step not in snapshots:
        steps = [str(each) for each in snapshots]
        listed = ", ".join(steps if len(steps) < 12 else [*steps[:3], "...", *steps[-3:]])
        advice = f"It has: {listed}." if steps else "To keep some, set checkpoint.snapshot_every."
        raise ConfigError(f"{directory.path} has no snapshot of step {step}. {advice}")
    return snapshots[step]
