"""From a checked config to components."""

import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from longrein import datasets
from longrein.agents import Agent
from longrein.config import schema
from longrein.core import randomness
from longrein.core.clock import Clock
from longrein.core.component import Context
from longrein.core.traits import Trait
from longrein.envs import GymEnv
from longrein.exploration import Exploration
from longrein.hooks import Hook, Hooks
from longrein.loop import Experiment
from longrein.reward_signals import Signals
from longrein.sources import EnvSource
from longrein.sources.base import Source
from longrein.sources.dataset_source import DatasetSource

log = logging.getLogger(__name__)


def build(config: Mapping[str, Any]) -> Experiment:
    seed, env = config["seed"], make_env(config)
    device = pick_device(config["device"])
    context = Context(
        env.spaces(), env.num_envs, seed, device, Clock(config["steps"]), compile=_can_compile(config, device)
    )
    dataset = None
    if config["dataset"]:
        whole_only = Trait.WHOLE_EPISODES in schema.locate(config["buffer"]["_target_"]).offers
        dataset = datasets.load(config["dataset"], context.spaces, whole_only, env.id)
        context = replace(context, num_envs=1, dataset_steps=len(dataset))
    hooks, context = make_hooks(config["hook"], context)
    buffer = _component(config["buffer"], context)
    context = replace(context, window=buffer.window)
    context.clock.total = -(-config["steps"] // buffer.granularity) * buffer.granularity

    # A signal of strength 0 is left out, so that the run equals one without it. The env's reward goes first.
    entries = sorted(config["reward_signal"].items(), key=lambda entry: entry[0] != "extrinsic")
    signals = Signals(
        {name: _component(values, context, name) for name, values in entries if values.get("strength") != 0}
    )
    agent, exploration = make_agent(config, replace(context, heads=signals.heads(device)))

    agent.policy.compiled = {} if context.compile else None

    generators = randomness.GlobalGenerators()
    generators.seed(seed, "globals")
    source: Source
    if dataset:
        source = DatasetSource(context, dataset, agent.policy, hooks, buffer)
    else:
        source = EnvSource(context, env, agent.policy, exploration, hooks, buffer)
    return Experiment(context.clock, agent, exploration, signals, buffer, hooks, source, generators)


def instantiate(values: Mapping[str, Any], *leading: Any) -> Any:
    options = {name: value for name, value in values.items() if name != "_target_"}
    return schema.locate(values["_target_"])(*leading, **options)


def make_env(config: Mapping[str, Any]) -> GymEnv:
    return instantiate(config["env"])


def make_hooks(entries: Mapping[str, Any], context: Context) -> tuple[Hooks, Context]:
    """The hooks, and the context with the spaces that they leave."""
    hooks: dict[str, Hook] = {}
    for name, values in entries.items():
        hooks[name] = _component(values, context, name)
        context = replace(context, spaces=hooks[name].shown)
    return Hooks(hooks), context


def make_agent(config: Mapping[str, Any], context: Context) -> tuple[Agent, Exploration]:
    exploration = _component(config["exploration"], context)
    return _component(config["agent"], replace(context, layer=exploration.layer)), exploration


def pick_device(name: str) -> torch.device:
    device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name)
    if device.type == "cuda":  # An exact resume needs deterministic kernels.
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True, warn_only=True)
        torch.backends.cudnn.benchmark = False
        torch.cuda.init()
        if device.index is not None:
            torch.cuda.set_device(device)
    return device


def _can_compile(config: Mapping[str, Any], device: torch.device) -> bool:
    if not config["compile"]:
        return False
    from longrein.core.compiler import obstacle

    if cause := obstacle(device):
        log.warning(f"compile=true, but the compiler does not work here ({cause}). Running eagerly instead.")
    return not cause


def _component(values: Mapping[str, Any], context: Context, name: str = "") -> Any:
    """Its initial weights depend on the seed and its own name, and on no other component."""
    group = schema.locate(values["_target_"]).group
    with randomness.isolated(context.seed, f"weights/{group}/{name}"):
        return instantiate(values, replace(context, name=name))
