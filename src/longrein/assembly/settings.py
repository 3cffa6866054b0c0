"""The schema of the keys that belong to no component."""

import re
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator

from longrein.core.ranges import Count, DatasetNames, Fraction, Location, Natural, NonNegative, Real


def _device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise ValueError("should be auto, cpu, cuda or cuda:N")
    return name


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
    episodes: Count = 20
    max_steps: Count = 30_000
    epsilon: Fraction = 0.0
    stop_at: Real | None = None


@dataclass(kw_only=True)
class Log:
    every: Count = 1000


@dataclass(kw_only=True)
class Checkpoint:
    every_seconds: NonNegative = 120.0
    snapshot_every: Natural = 0


SECTIONS = {"eval": Eval, "log": Log, "checkpoint": Checkpoint}
