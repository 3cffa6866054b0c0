"""What a run stores of its policy: its weights, and its pickled objects in case its constructors no longer run."""

import io
import pickle
import pkgutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cloudpickle
import torch
from torch import nn

from longrein.agents import Agent
from longrein.core.component import Context
from longrein.core.heads import Heads
from longrein.core.spaces import Spaces
from longrein.errors import ConfigError
from longrein.hooks import Hooks
from longrein.loop import Experiment
from longrein.networks import Policy
from longrein.networks.normalizer import Normalizer
from longrein.store import files, migrations, secrets, user_code
from longrein.store.directory import RunDirectory


def snapshot(experiment: Experiment, spaces: Spaces) -> dict[str, Any]:
    """Return all that `SavedPolicy` needs beside the config. `spaces` are the env's, before any hook."""
    policies = {
        name: {
            "heads": agent.context.heads.describe(),
            "window": agent.context.window,
            "policy": agent.policy.state_dict(),
            "critics": {name: critic.state_dict() for name, critic in critics_of(agent).items()},
        }
        for name, agent in agents_of(experiment).items()
    }
    return {
        "step": experiment.clock.step,
        "spaces": spaces.describe(),
        **policies.get("", {"groups": policies}),
        "hooks": experiment.hooks.observers().state_dict(),
        **({"sums": experiment.signals.sums} if experiment.signals.sums else {}),
    }


def agents_of(experiment: Experiment) -> dict[str, Agent]:
    return {name: learner.agent for name, learner in experiment.learners.items()}


def critics_of(agent: Agent) -> dict[str, nn.Module]:
    """Return the networks other than the policy that `state_values` may read, by attribute name."""
    names = {agent.roles.state_values, *agent.roles.other_values, "critic_encoder"}
    return {name: part for name, part in vars(agent).items() if name in names and isinstance(part, nn.Module)}


def of_group(saved: dict[str, Any], name: str) -> dict[str, Any]:
    """Return the part of a snapshot with a group's `policy`, `heads` and `window`. With one agent, `name` is empty."""
    return saved["groups"][name] if name else saved


def save_structure(directory: RunDirectory, experiment: Experiment) -> None:
    """Pickle a policy that has parts of the user's, so that it loads even if their constructors no longer run.

    Nothing is written if it cannot be pickled, or if the pickle would hold a secret.
    """
    parts: list[Any] = [*experiment.hooks.observers().by_name.values()]
    for learner in experiment.learners.values():
        parts += [learner.agent, learner.exploration, learner.agent.context.network, *learner.agent.policy.modules()]
    if all(user_code.is_well_known(type(part).__module__) for part in parts):
        return
    policies, content = {name: agent.policy for name, agent in agents_of(experiment).items()}, io.BytesIO()
    with suppress(pickle.PicklingError, TypeError, AttributeError, RuntimeError):
        torch.save(
            (policies.get("", policies), experiment.hooks.detached(alone=True)), content, pickle_module=cloudpickle
        )
        if not secrets.occur_in(content.getvalue()):
            with files.atomic(directory.structure_file) as file:
                file.write(content.getvalue())


class _Gone:
    """Stands in for a pickled object of a class that no longer exists. Its owner makes a new one."""

    def record(self) -> None:
        """Do nothing. A pickled player refers to its memory's `record` and `reset`, so both must exist."""

    reset = record


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (path := migrations.renamed(f"{module}.{name}")) == f"{module}.{name}":
            return super().find_class(module, name)
        return pkgutil.resolve_name(path) if path else _Gone


def load_structure(directory: RunDirectory, context: Context, group: str) -> tuple[Policy, Hooks]:
    renaming = SimpleNamespace(__name__="pickle", Unpickler=_Unpickler)
    policy, hooks = torch.load(directory.structure_file, "cpu", pickle_module=renaming, weights_only=False)
    policy = policy[group] if group else policy
    for hook in hooks.by_name.values():
        hook.context = replace(context, spaces=hook.context.spaces, name=hook.context.name)
    for module in policy.modules():
        if isinstance(module, Normalizer):
            module.mean = module.mean.double()  # It was float32 before format 3.
        for heads in (each for each in vars(module).values() if isinstance(each, Heads)):
            vars(heads).update(vars(context.heads))  # They change while rewards are normalised.
    return policy.eval(), hooks


def policy_file(directory: RunDirectory, best: bool, step: int | None) -> Path:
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
