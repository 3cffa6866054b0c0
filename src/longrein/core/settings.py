"""The type of a checked config, which is plain data. It is also the schema of the keys that belong to no component."""

import re
from typing import Annotated, Any, TypeAlias, TypedDict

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


class Top(TypedDict):
    seed: Natural
    steps: Count
    device: Annotated[str, AfterValidator(_device)]
    threads: Count
    compile: bool
    dataset: DatasetNames
    init: Location | None


class Eval(TypedDict):
    every: Natural
    episodes: Annotated[Natural, Field(le=1_000_000)]
    max_steps: Count | None
    num_envs: Annotated[Count, Field(le=1_048_576)] | None
    epsilon: Fraction
    stochastic: bool
    at_start: bool
    stop_at: Real | None
    envs: Annotated[Any, PlainValidator(_env_changes)]


class Log(TypedDict):
    every: Count


class Checkpoint(TypedDict):
    every_seconds: NonNegative
    snapshot_every: Natural


Section: TypeAlias = dict[str, Any]  # a component's `_target_`, and its constructor's options


class Config(Top):
    groups: dict[str, Any]  # the name of the file that was chosen in each group
    env: Section
    agent: Section
    network: Section
    exploration: Section
    buffer: Section
    logger: Section  # with several loggers, a section for each by name
    reward_signal: dict[str, Section]
    hook: dict[str, Section]
    eval: Eval
    log: Log
    checkpoint: Checkpoint


SECTIONS: dict[str, Any] = {"eval": Eval, "log": Log, "checkpoint": Checkpoint}
