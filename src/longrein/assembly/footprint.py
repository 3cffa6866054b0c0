"""What a run needs of a machine, and what this machine has."""

import functools
import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil

from longrein.assembly import schema
from longrein.assembly.components import instantiate
from longrein.buffers.storage import Storage


def buffer_bytes(config: Mapping[str, Any]) -> float:
    """The most that the buffer of a checked config will take. A dataset is allowed for as a full buffer."""
    buffer, env = config["buffer"], config["env"]
    _, steps = schema.locate(buffer["_target_"]).planned_capacity(buffer, env["num_envs"])
    return (steps if config["dataset"] else min(steps, config["steps"])) * _bytes_per_step(json.dumps(env))


def memory_here() -> float:
    """The machine's memory, or a container's limit if that is lower."""
    limit = _container_limit("memory.max")
    return min(psutil.virtual_memory().total, limit[0] if limit else math.inf)


def cores_here() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = _container_limit("cpu.max")
    return min(cores, math.ceil(limit[0] / limit[1])) if limit else cores


@functools.cache
def _bytes_per_step(env: str) -> float:
    return Storage.bytes_per_step(instantiate(json.loads(env)).spaces())


def _container_limit(name: str) -> list[int]:
    path = Path("/sys/fs/cgroup", name)
    words = path.read_text().split() if path.exists() else []
    return list(map(int, words)) if all(word.isdigit() for word in words) else []
