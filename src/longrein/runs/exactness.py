"""What must stay the same between two processes of one run, for a resume to be exact."""

import functools
import importlib.metadata
import platform
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import torch

from longrein.assembly.components import evaluation_envs
from longrein.buffers import Hindsight
from longrein.compiler import kernels
from longrein.compiler.kernels import processor
from longrein.core import randomness, schedules, world
from longrein.core.component import Context
from longrein.core.settings import Config
from longrein.loop import Experiment
from longrein.networks.normalizer import Normalizer
from longrein.networks.norms import has_frozen_biases, is_constrained
from longrein.networks.torch_optimizer import TorchOptimizer
from longrein.reward_signals import GAIL
from longrein.sources import EnvSource
from longrein.store import loaded_code, secrets, user_code
from longrein.store.config_values import flatten, text
from longrein.store.user_code import locate

PACKAGES = {"longrein": "longrein", "torch": "torch", "numpy": "numpy", "gymnasium": "gymnasium"}
PACKAGES |= {"mujoco": "mujoco", "ale_py": "ale-py", "Box2D": "box2d", "minigrid": "minigrid", "envpool": "envpool"}
PACKAGES |= {name: name for name in ("pettingzoo", "mpe2", "vmas")}
_version = functools.cache(importlib.metadata.version)  # An upgrade does not change what this process has loaded.


def name_of(device: torch.device) -> str:
    on_gpu = device.type == "cuda"
    return torch.cuda.get_device_name(device) if on_gpu else f"cpu ({torch.backends.cpu.get_cpu_capability()})"


def conditions(config: Config, context: Context) -> dict[str, Any]:
    found = {"device": name_of(context.device), "threads": config["threads"], "compile": context.compile}
    found["kernels"] = "public" if kernels.best(context.device) is kernels.PUBLIC else "fused"
    if context.device.type == "cpu":
        found["processor"] = processor()
    if not config["deterministic"]:
        found["deterministic"] = False
    found["python"] = platform.python_version()
    for module, package in PACKAGES.items():
        if module in sys.modules:
            with suppress(importlib.metadata.PackageNotFoundError):
                found[package] = _version(package)
    return found


def code(config: Config) -> dict[str, str]:
    """Return digests of the user's modules and of the environment variables that the experiment uses.

    Loggers are not part of the experiment.
    """
    skipped = ("logger", "groups", *config["groups"].get("own_keys", ()))
    experiment = {key: value for key, value in config.items() if key not in skipped}
    recipes = evaluation_envs(config).values()
    targets = [*_targets(experiment), *(each for env in recipes for each in env.wrappers if isinstance(each, str))]
    located = [*map(locate, targets), *filter(None, (env.maker() for env in recipes))]
    classes = [base for found in located for base in getattr(found, "__mro__", [found])]
    user_modules = [
        getattr(each, "__module__", "") for each in classes if not isinstance(each, type) or user_code.defines(each)
    ]
    named = [target.partition(":")[0] if ":" in target else target.rpartition(".")[0] for target in targets]
    found = user_code.digests([*named, *user_modules, *(name for env in recipes for name in env.modules())])
    if in_session := [each for each in classes if getattr(each, "__module__", "") == user_code.SESSION]:
        found[user_code.SESSION] = loaded_code.digest_of_objects(sys.modules[user_code.SESSION], in_session)
    return found | secrets.fingerprints(experiment)


def edits(recorded: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Return the names whose digests differ between two results of `code`. Of `OLD+NEW`, the last digest counts."""
    return [name for name, history in recorded.items() if now.get(name, "") not in ("", history.rpartition("+")[2])]


def history(recorded: Mapping[str, str], now: Mapping[str, str]) -> dict[str, str]:
    """Merge the current digests into the recorded ones. A file that was edited keeps both, as `OLD+NEW`."""
    return {**now, **recorded} | {name: f"{recorded[name]}+{now[name]}" for name in edits(recorded, now)}


def corrections(version: int, experiment: Experiment) -> Iterator[str]:
    """Yield each learning rule of this experiment that has been corrected since the checkpoint's format version."""
    if version >= 3:
        return
    if isinstance(experiment.buffer, Hindsight) and experiment.buffer.infers_terminations:
        yield "hindsight now works out whether a relabelled goal ends its episode"
    if any(isinstance(part, torch.nn.Module) and has_frozen_biases(part) for part in vars(experiment.agent).values()):
        yield "a bias that a batch norm or a softmax cancels is no longer trained"
    parts = [part for owner in experiment.components().values() for part in vars(owner).values()]
    networks = [part for part in parts if isinstance(part, torch.nn.Module)]
    if any(isinstance(module, Normalizer) for network in networks for module in network.modules()):
        yield "the normalisation of observations no longer depends on their unit"
    if any(is_constrained(weight) for network in networks for weight in network.parameters()):
        yield "weight norm now leaves output layers free"
    if any(isinstance(signal, GAIL) for signal in experiment.signals.by_name.values()):
        yield "GAIL no longer pays for staying alive"
    if experiment.signals.normalizer:
        yield "normalised rewards now follow the range of returns, and keep their strengths in the env's units"
    elif len({signal.strength for signal in experiment.signals.by_name.values()}) > 1:
        yield "each reward signal's value loss now counts by its strength"
    if any(signal.has_a_new_strength() for signal in experiment.signals.by_name.values()):
        yield "a strength that was assigned to a reward signal now takes effect"
    scheduled = (part.has_a_schedule() for part in parts if isinstance(part, TorchOptimizer))
    if experiment.clock.rollout and (experiment.clock.has_followers() or any(scheduled)):
        yield "an update on a rollout now reads its schedules at the rollout's first step"
    if isinstance(source := experiment.source, EnvSource) and source.envs.episode_facts().transforms_last_observations:
        yield "the env's wrappers now also transform an episode's last observation"


def breaks(checkpoint: Mapping[str, Any], now: Mapping[str, Any], config: Config) -> Iterator[str]:
    """Yield each change that makes a resume inexact. `now` has this process's `conditions`, `code` and `total`."""
    for name, before in checkpoint["conditions"].items():
        if now["conditions"].get(name, before) != before:
            yield f"{name} changed from {text(before)} to {text(now['conditions'][name])}"
    if any("deterministic" in each["conditions"] for each in (checkpoint, now)):
        yield "deterministic=false lets the GPU give other bits each time"
    for name in edits(checkpoint["code"], now["code"]):
        yield f"{name} has another value" if name.startswith("$") else f"{name} was edited"
    if (total := now["total"]) != checkpoint["total"]:
        verbs = ("grew", "stretches") if total > checkpoint["total"] else ("fell", "shortens")
        if spanning := [key for key, value in flatten(config).items() if _follows_total(value)]:
            yield f"steps {verbs[0]} from {checkpoint['total']:,} to {total:,}, which {verbs[1]} {', '.join(spanning)}"
    if _loses_generators(checkpoint["experiment"], config):
        yield "env.workers changed, and the run draws from the global generators of `random` or `numpy.random`"


@contextmanager
def noting_nondeterminism(inexact: list[str]) -> Iterator[None]:
    """Add to `inexact` each GPU operation that PyTorch warns it cannot repeat bit for bit."""
    show = warnings.showwarning

    def note(message: Warning | str, *arguments: Any, **options: Any) -> None:
        if "use_deterministic_algorithms" in str(message):
            cause = f"the start: {str(message).split(', but')[0].split('. ')[0]}"
            if cause not in inexact:
                inexact.append(cause)
        show(message, *arguments, **options)

    warnings.showwarning = note
    try:
        yield
    finally:
        warnings.showwarning = show


def _targets(values: Any) -> Iterator[str]:
    if isinstance(values, dict):
        if isinstance(values.get("_target_"), str):
            yield values["_target_"]
        for key, inner in values.items():
            if key != "kwargs":
                yield from _targets(inner)
    elif isinstance(values, list):
        for inner in values:
            yield from _targets(inner)


def _follows_total(value: Any) -> bool:
    try:
        return isinstance(value, str) and schedules.parse(value).follows_total
    except ValueError:
        return False


def _loses_generators(state: Mapping[str, Any], config: Config) -> bool:
    """Whether a change in the number of workers loses the state of global random generators that the run drew from.

    Each process has its own generators. A worker's are saved with its first env, whose seed they started from.
    """
    envs = state["source"].get("envs", [])
    saved = {index: env["generators"] for index, env in enumerate(envs) if "generators" in env}
    if len(saved) == min(len(envs) if config["env"].get("exclusive") else config["env"].get("workers", 0), len(envs)):
        return False
    if not saved:
        python, numpy = state["generators"]["python"], state["generators"]["numpy"]
        return randomness.were_drawn_from(
            python, numpy, *randomness.seeds(world.current().own_seed(config["seed"]), "globals", 1)
        )
    seeds = randomness.seeds(world.current().own_seed(config["seed"]), "envs", len(envs))
    return any(randomness.were_drawn_from(python, numpy, seeds[index]) for index, (python, numpy, *_) in saved.items())
