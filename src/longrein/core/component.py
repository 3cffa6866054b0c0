"""The base of every agent, exploration, reward signal, buffer and hook."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias, TypeVar, cast

import numpy as np
import torch
from torch import nn

from longrein.compiler.compiled import CompiledStep
from longrein.compiler.watching import refuse_in_a_trace
from longrein.core import randomness, tree
from longrein.core.actions import ActionKind
from longrein.core.clock import Clock
from longrein.core.experience import Column, Sequences
from longrein.core.heads import Heads
from longrein.core.means import Means
from longrein.core.outbox import Histogram, Image, Outbox
from longrein.core.spaces import Spaces
from longrein.core.state import Stateful
from longrein.core.traits import Trait
from longrein.core.tree import Tree
from longrein.errors import LongreinError

LayerFactory: TypeAlias = Callable[[int, int, bool], nn.Module]  # inputs, outputs, whether it is hidden
_CPU = torch.device("cpu")
Function = TypeVar("Function", bound=Callable[..., Any])


def plain_layer(inputs: int, outputs: int, hidden: bool) -> nn.Module:
    return nn.Linear(inputs, outputs)


def _unavailable(*arguments: Any) -> Any:
    raise LongreinError("This context was made by hand, without load_policy or goals. Take one from longrein.build.")


@dataclass(frozen=True)
class Context:
    """What a component may know about the run that it is part of."""

    spaces: Spaces
    num_envs: int = 1
    seed: int = 0
    device: torch.device = _CPU
    clock: Clock = field(default_factory=Clock)
    heads: Heads = field(default_factory=Heads)
    layer: LayerFactory = plain_layer  # builds the policy's layers; the exploration chooses it
    window: int = 1  # the buffer's context length
    dataset_steps: int | None = None  # the size of the dataset, when learning offline
    compile: bool = False
    network: Any = None  # builds the agent's networks; see `Network.of`
    outbox: Outbox = field(default_factory=Outbox)
    load_policy: Callable[[str], Any] = _unavailable  # from a run's directory to its last policy
    load_dataset: Callable[..., Any] | None = None  # `longrein.datasets.load`, knowing the run's env
    name: str = ""  # tells apart the random streams of components of one group
    sequences: Sequences | None = None  # where the network has memory
    goals: Callable[[Sequence[str]], Any] = _unavailable  # from keys of the info to the env's `Goals`

    def tensors(self, arrays: Tree) -> Tree:
        """Convert a tree of NumPy arrays to tensors on the run's device. Tensors stay as they are."""
        if not isinstance(arrays, np.ndarray):
            return arrays if isinstance(arrays, torch.Tensor) else tree.apply(self.tensors, arrays)
        tensor = torch.from_numpy(arrays)
        return tensor if self.device == _CPU else tensor.to(self.device, non_blocking=True)

    def scheduled(self, value: float | str) -> torch.Tensor:
        """A scalar tensor that follows a schedule."""
        return self.clock.follow(value, self.device)

    def pure(self, step: Function) -> Function:
        """Mark a function as a pure tensor step: static shapes, no `.item()`, no branch on data, no
        Python state, noise passed in. With `compile=true` it then runs as one compiled program."""
        return cast(Function, CompiledStep(step)) if self.compile else step


class Component(Stateful):
    """A part of an experiment. Its constructor takes a `Context`, then its config as keywords."""

    group: ClassVar[str]
    action_kinds: ClassVar[tuple[ActionKind, ...]] = ("discrete", "continuous", "multi-discrete", "mixed")
    offers: ClassVar[tuple[Trait, ...]] = ()
    needs: ClassVar[tuple[Trait, ...]] = ()
    transient: ClassVar[tuple[str, ...]] = ("context",)

    def __init__(self, context: Context) -> None:
        self.context = context
        self.rng = randomness.stream(context.seed, f"{self.group}/{context.name}")
        learns = self.group in ("agent", "reward_signal")
        self.logged = Means(guard=(context.name or self.group) if learns else None)

    @classmethod
    def option_needs(cls, options: Mapping[str, Any]) -> Mapping[str, Trait | tuple[Trait, ...]]:
        """What else this part needs of the others because of its options, by the option that causes each need."""
        return {}

    @classmethod
    def option_conflicts(cls, options: Mapping[str, Any], context: Context) -> list[tuple[str, dict[str, Any]]]:
        """Find options that are valid alone but not together. Each conflict is a cause, and values that fix it.

        Of the context, only the spaces, the number of envs and `sequences` are known this early.
        """
        return []

    def added_columns(self) -> Mapping[str, Column]:
        """The columns that this part adds to each step. The buffer stores them, and returns them in `batch.columns`."""
        return {}

    def read_columns(self) -> Collection[str]:
        """The names of further columns that this part reads from `batch.columns`. `Storage.read` lists them."""
        return ()

    def log(self, **values: float | torch.Tensor) -> None:
        """Report scalars. Each log entry holds their means since the entry before."""
        refuse_in_a_trace("it calls log")
        self.logged.add(values)

    def log_histogram(self, name: str, values: Any) -> None:
        """Report the spread of an array or a tensor, at the current step."""
        self.context.outbox.media.append(Histogram.of(self._media_name(name), values))

    def log_image(self, name: str, image: Any) -> None:
        """Report `[height, width]` or `[height, width, 3 or 4]` pixels: bytes, or floats in [0, 1]."""
        self.context.outbox.media.append(Image.of(self._media_name(name), image))

    def end_run(self, reason: str) -> None:
        """Finish the run after this turn of the loop, with a last evaluation."""
        self.context.outbox.ending = str(reason)

    def _media_name(self, name: str) -> str:
        return "/".join(filter(None, (self.group, self.context.name, name)))

    def metrics(self) -> dict[str, float]:
        """This component's values for a log entry."""
        return self.logged.take()

    def noise(self, *shape: int) -> torch.Tensor:
        """Standard normal noise from this component's own stream, the same on every device."""
        return self.context.tensors(self.rng.standard_normal(shape, dtype=np.float32))
