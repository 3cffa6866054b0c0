"""The schema of the keys that belong to no component."""

import re
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, Field, PlainValidator

from longrein.core.ranges import Count, DatasetNames, Fraction, Location, Natural, NonNegative, Real

CHANGEABLE = ("id", "kwargs", "wrappers", "max_episode_steps")  # the env's options that eval.envs may change


def _device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise ValueError("should be auto, cpu, cuda or cuda:N")
    return name


def _env_changes(envs: Any) -> dict[str, dict[str, Any]]:
    """Validate the names and keys of `eval.envs`. The values are checked later, against the env's options."""
    named = envs or {}
    if not (isinstance(named, dict) and all(re.fullmatch(r"[\w-]+", str(name)) for name in named)):
        raise ValueError("should hold names of letters, digits, - and _, as in eval.envs.heavy.kwargs.g=20")
    if not all(isinstance(changes, dict) and set(changes) <= set(CHANGEABLE) for changes in named.values()):
        raise ValueError(f"should give each name some of {', '.join(CHANGEABLE)}")
    return {str(name): changes for name, changes in named.items()}


@dataclass(kw_only=True)
class Top:
    seed: Natural = 0
    steps: Count = 100_000
    device: Annotated[str, AfterValidator(_device)] = "auto"
    threads: Count = 1
    compile: bool = False
    dataset: DatasetNames = ()
    init: Location | None = None


@dataclass(kw_only=True)
class Eval:
    every: Natural = 10_000
    episodes: Annotated[Natural, Field(le=1_000_000)] = 20
    max_steps: Count | None = None
    num_envs: Annotated[Count, Field(le=1_048_576)] | None = None
    epsilon: Fraction = 0.0
    stochastic: bool = False
    at_start: bool = False
    stop_at: Real | None = None
    envs: Annotated[Any, PlainValidator(_env_changes)] = None


@dataclass(kw_only=True)
class Log:
    every: Count = 1000


@dataclass(kw_only=True)
class Checkpoint:
    every_seconds: NonNegative = 120.0
    snapshot_every: Natural = 0


SECTIONS = {"eval": Eval, "log": Log, "checkpoint": Checkpoint}
