"""From a checked config to an experiment."""

import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from longrein import datasets
from longrein.assembly import schema
from longrein.assembly.components import make_agent, make_component, make_env, make_hooks
from longrein.assembly.restored_policy import RestoredPolicy
from longrein.compiler import compiled
from longrein.core import randomness
from longrein.core.clock import Clock
from longrein.core.component import Context
from longrein.core.traits import Trait
from longrein.loop import Experiment
from longrein.reward_signals import Signals
from longrein.sources import EnvSource
from longrein.sources.base import Source
from longrein.sources.dataset_source import DatasetSource

log = logging.getLogger(__name__)


def build(config: Mapping[str, Any]) -> Experiment:
    seed, env = config["seed"], make_env(config)
    device = pick_device(config["device"])
    context = Context(env.spaces(), env.num_envs, seed, device, Clock(config["steps"]), load_policy=RestoredPolicy)
    context = replace(context, compile=_can_compile(config, device))
    dataset = None
    if config["dataset"]:
        whole_only = Trait.WHOLE_EPISODES in schema.locate(config["buffer"]["_target_"]).offers
        dataset = datasets.load(config["dataset"], context.spaces, whole_only, env.id)
        context = replace(context, num_envs=1, dataset_steps=len(dataset))
    hooks, context = make_hooks(config["hook"], context)
    buffer = make_component(config["buffer"], context)
    context = replace(context, window=buffer.window)
    context.clock.total = -(-config["steps"] // buffer.granularity) * buffer.granularity

    # A signal of strength 0 is left out, so that the run equals one without it. The env's reward goes first.
    entries = sorted(config["reward_signal"].items(), key=lambda entry: entry[0] != "extrinsic")
    signals = Signals(
        {name: make_component(values, context, name) for name, values in entries if values.get("strength") != 0}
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
    if cause := compiled.obstacle(device):
        log.warning(f"compile=true, but the compiler does not work here ({cause}). Running eagerly instead.")
    return not cause
