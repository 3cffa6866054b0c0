"""The type of a checked config, which is plain data. It is also the schema of the keys that belong to no component."""

import re
from typing import Annotated, Any, Literal, TypeAlias, TypedDict

from pydantic import AfterValidator, Field, PlainValidator

from longrein.core.ranges import Count, DatasetNames, Fraction, Location, Natural, NonNegative, Real

CHANGEABLE = ("id", "kwargs", "wrappers", "max_episode_steps")  # the env's options that eval.envs may change


def _device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise ValueError("should be auto, cpu, cuda or cuda:N")
    return name


def _metric(name: str) -> str:
    if not re.fullmatch(r"\w+/.+", name):
        raise ValueError("should be a metric's whole name, such as eval/return")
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
    """The keys at the top of a config.

    Args:
        seed: The seed from which each component's own random stream is derived.
        steps: The length of the run, in environment steps over all envs. It is rounded up to a whole rollout. With
            `dataset`, it counts gradient steps. `1e6` and `1_000_000` both work.
        device: `cpu`, `cuda` or `cuda:N`. `auto` takes a GPU if there is one.
        threads: The number of PyTorch's threads. More than one helps only large networks.
        processes: The number of processes that share the run, each with a GPU of its own if there are any.
            `env.num_envs`, batch sizes and the buffer's capacity are their totals.
        processes_timeout: The seconds for which they wait for one that does not answer, before the run fails.
        compile: Compile each update and the policy into one program. This takes some seconds, and needs a C++ compiler.
        deterministic: On a GPU, use only kernels that give the same bits each time. With false it takes the fastest
            ones and multiplies matrices in TF32, so that a run cannot be repeated or resumed bit for bit.
        dataset: Learn from stored experience, and use the env only to evaluate. It is a run's directory, a Minari
            dataset's directory or id, or a list of these.
        init: The directory of a run whose weights and normalisation this run starts from.
    """

    seed: Natural
    steps: Count
    device: Annotated[str, AfterValidator(_device)]
    threads: Count
    processes: Annotated[Count, Field(le=4096)]
    processes_timeout: Annotated[Count, Field(le=1_000_000)]
    compile: bool
    deterministic: bool
    dataset: DatasetNames
    init: Location | None


class Eval(TypedDict):
    """How the policy is evaluated. Each episode has a fixed seed, and is played to its end.

    Args:
        every: The number of steps between evaluations. With 0, the run evaluates only at its end.
        episodes: The number of episodes in each evaluation. With 0, the run never evaluates.
        max_steps: The step at which an episode is cut, which marks the result. With null, the env's own time limit
            holds, and an env without one is cut after 30,000 steps.
        num_envs: The number of episodes that are played side by side. With null, an env of your own that is not batched
            plays them one after another.
        epsilon: The chance of a random action, as is usual on Atari.
        stochastic: Sample actions from a stochastic policy. Otherwise they are deterministic.
        at_start: Also evaluate the untrained policy, so that curves begin at step 0.
        stop_at: Finish once an evaluation reaches this return. The final return is then measured again, on other seeds.
        envs: Further envs to evaluate on, by name. Each changes the env's `id`, `kwargs`, `wrappers` or
            `max_episode_steps`, as in `eval.envs.heavy.kwargs.g=20`.
        best_by: The logged metric that chooses the best policy, and that `patience` watches. Each evaluation
            goes by its latest value.
        best_is: Whether its highest or its lowest value is the best.
        patience: Finish once this many evaluations in a row have not improved on that metric.
        min_change: The amount by which it must get better to count as an improvement.
        video_every: The number of steps between videos of an evaluation episode, which go into the run's `media` folder
            and to its loggers. With 0, there are none.
        opponents: With `env.opponent`, the directories of further runs to play against. The policy always meets random
            play, and the opponent that it trains against if that is a run.
    """

    every: Natural
    episodes: Annotated[Natural, Field(le=1_000_000)]
    max_steps: Count | None
    num_envs: Annotated[Count, Field(le=1_048_576)] | None
    epsilon: Fraction
    stochastic: bool
    at_start: bool
    stop_at: Real | None
    envs: Annotated[Any, PlainValidator(_env_changes)]
    best_by: Annotated[str, AfterValidator(_metric)]
    best_is: Literal["highest", "lowest"]
    patience: Count | None
    min_change: NonNegative
    video_every: Natural
    opponents: tuple[Location, ...]


class Log(TypedDict):
    """How often metrics are logged.

    Args:
        every: The number of steps between log entries.
    """

    every: Count


class Checkpoint(TypedDict):
    """How often a run is saved.

    Args:
        every_seconds: The time between checkpoints, which is the most that a SIGKILL can cost.
        snapshot_every: Also keep the policy at each multiple of this many steps, or at the first step past it. With 0,
            none is kept.
        pause_at: Save the run and pause it at this step, so that it can be forked there. A resume goes on past it.
    """

    every_seconds: NonNegative
    snapshot_every: Natural
    pause_at: Count | None


Section: TypeAlias = dict[str, Any]  # a component's `_target_`, and its constructor's options


class Config(Top):
    """A checked config. It has the keys of `Top`, and these sections."""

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
