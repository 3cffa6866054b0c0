"""Estimates of the memory that a run needs, and the memory and cores that this machine has."""

import functools
import json
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import psutil
import torch
from gymnasium.spaces import Box
from torch.overrides import TorchFunctionMode

from longrein.assembly import schema
from longrein.assembly.compatibility import Part
from longrein.assembly.components import (
    central_critic,
    has_several_agents,
    make_agent,
    make_component,
    make_env,
    roster_of,
)
from longrein.assembly.problems import Problem, override
from longrein.assembly.stand_ins import StandIn
from longrein.buffers.storage import Storage
from longrein.core import tree
from longrein.core.actions import choices
from longrein.core.component import Context
from longrein.core.groups import Roster
from longrein.core.settings import Config
from longrein.store import migrations
from longrein.store.config_values import flatten
from longrein.store.user_code import locate

_ANY_MACHINE = 1e12  # bytes of memory assumed for a machine that is not known yet
# A setting of 16 times its default leads to a trial build, in which a component may make 10,000 tensors.
_SUSPECT, _MOST_TENSORS = 16, 10_000


def buffer_bytes(config: Config) -> float:
    """Return the most memory that a checked config's buffer will take. A dataset counts as a full buffer."""
    buffer, env = config["buffer"], config["env"]
    _, steps = locate(buffer["_target_"]).planned_capacity(buffer, env["num_envs"])
    about_steps = json.dumps({"env": env, "network": {"central_critic": central_critic(config)}})
    return (steps if config["dataset"] else min(steps, config["steps"])) * _bytes_per_step(about_steps)


def too_large(
    learners: Sequence[Part], buffer: Part | None, context: Context, available: float | None
) -> Iterator[Problem]:
    """Yield problems for networks and batches that cannot fit in memory.

    The estimate is a lower bound. It counts one network, with its gradient and Adam's moments.
    """
    spaces, limit = context.spaces, available or _ANY_MACHINE
    leaves = tree.leaves(spaces.layout)
    inputs = sum(
        math.prod(leaf.shape) if isinstance(leaf, Box) else int(choices(leaf)[0].sum())
        for leaf in leaves
        if not spaces.image(leaf)
    )
    widest = max(inputs, spaces.actions.size)
    for part, key in ((part, key) for part in learners for key in ("hidden", "critic_hidden")):
        if isinstance(widths := part.options.get(key), (list, tuple)) and all(type(width) is int for width in widths):
            sizes, widest = [inputs, *widths, spaces.actions.size], max([widest, *widths])
            if (needed := 16 * sum(math.prod(pair) for pair in pairwise(sizes))) > limit:
                cause = f"{override(f'{part.key}.{key}', widths)} between {inputs:,} inputs and {sizes[-1]:,} outputs"
                yield Problem(f"{cause} {_needs(needed, limit)} Make it narrower, or the env's spaces smaller.")
                return
    if buffer and isinstance(size := buffer.options.get("batch_size"), int):
        steps = size * buffer.options.get("n_step", buffer.options.get("length", 1))
        if (needed := steps * (Storage.bytes_per_step(spaces) + 8 * widest)) > limit:
            yield Problem(f"A batch of {steps:,} steps {_needs(needed, limit)}", ("buffer.batch_size=256",))


def _needs(needed: float, limit: float) -> str:
    return f"needs over {needed / 1e9:,.0f} GB, and there are {limit / 1e9:,.0f} GB."


def oversized_networks(config: Config, context: Context, available: float | None) -> Iterator[Problem]:
    """Yield a problem if the networks would not fit in memory.

    If a setting is far above its default, they are built as a trial, which stops before the memory runs out.
    """
    growth = dict(_growth(config))
    if max(growth.values(), default=0) < _SUSPECT:
        return
    limit = min(available or _ANY_MACHINE, 4 * memory_here())
    context = replace(context, load_dataset=StandIn(context.spaces, 1, "auto").dataset)
    plain = replace(context, spaces=context.spaces.plain)
    signals = [functools.partial(make_component, each, plain) for each in config["reward_signal"].values()]
    for make in (functools.partial(make_agent, config, context), *signals):
        try:
            with _Weighing(limit):
                make()
        except _TooHeavyError:
            key = max(growth, key=growth.__getitem__)
            cause = f"{override(key, flatten(config)[key])} is too large: the networks would not fit"
            yield Problem(f"{cause} in the {limit / 1e9:,.0f} GB of memory that there are. Make it smaller.")
            return
        except Exception:  # Building the experiment will report that.
            continue


class _TooHeavyError(BaseException):
    """Stops a trial build. It is a `BaseException`, so that a constructor's `except Exception` does not catch it."""


class _Weighing(TorchFunctionMode):
    """Raises once new tensors, each counted with a gradient and Adam's two moments, are too large or too many."""

    def __init__(self, limit: float) -> None:
        self._left, self._tensors_left = limit, _MOST_TENSORS

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.empty:
            size = torch.empty(*args, **(kwargs or {}) | {"device": "meta"}).nbytes
            self._left, self._tensors_left = self._left - 4 * size, self._tensors_left - 1
            if min(self._left, self._tensors_left) < 0:
                raise _TooHeavyError
        return function(*args, **kwargs or {})


def _growth(config: Config) -> Iterator[tuple[str, float]]:
    """Yield each integer setting of the agent, network and reward signals, as a multiple of its default."""
    for owner, section in migrations.components(dict(config)):
        if owner.partition(".")[0] in ("agent", "network", "reward_signal"):
            for name, option in schema.options_of(locate(section["_target_"])).items():
                value, default = (_whole_size(each) for each in (section[name], option.default))
                if value and not name.endswith("_every"):
                    yield f"{owner}.{name}", value / (default or 64)


def _whole_size(value: Any) -> int:
    return sum(each for each in (value if isinstance(value, (list, tuple)) else [value]) if type(each) is int)


def memory_here() -> float:
    """Return the machine's memory in bytes, or the container's limit if that is lower."""
    limit = _container_limit("memory.max")
    return min(psutil.virtual_memory().total, limit[0] if limit else math.inf)


def cores_here() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = _container_limit("cpu.max")
    return min(cores, math.ceil(limit[0] / limit[1])) if limit else cores


@functools.cache
def _bytes_per_step(config_as_json: str) -> float:
    config = json.loads(config_as_json)
    spaces = make_env(config).spaces()
    return (
        bytes_per_joint_step(roster_of(config, spaces))
        if has_several_agents(config)
        else Storage.bytes_per_step(spaces)
    )


def bytes_per_joint_step(roster: Roster) -> float:
    """Return the memory that one step of an env takes in the buffers of all its groups."""
    return sum(len(group.agents) * Storage.bytes_per_step(group.spaces) for group in roster.groups)


def _container_limit(name: str) -> list[int]:
    path = Path("/sys/fs/cgroup", name)
    words = path.read_text().split() if path.exists() else []
    return list(map(int, words)) if all(word.isdigit() for word in words) else []
