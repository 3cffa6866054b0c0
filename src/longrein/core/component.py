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
from longrein.core.groups import Team
from longrein.core.heads import Heads
from longrein.core.means import Means
from longrein.core.outbox import Histogram, Image, Outbox
from longrein.core.spaces import Spaces
from longrein.core.state import Stateful
from longrein.core.traits import Trait
from longrein.core.tree import Tree
from longrein.core.world import ALONE, World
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

    spaces: Spaces  # The env's `Spaces`. An agent's and a network's have only the parts that the actor reads.
    num_envs: int = 1  # The number of envs that this process trains on. For a group, it is that times its agents.
    seed: int = 0  # The run's seed. For random numbers, use the component's `rng`.
    device: torch.device = _CPU  # The device that batches are on, and that networks must be moved to.
    clock: Clock = field(default_factory=Clock)  # `clock.step` is the present step, and `clock.total` the last.
    heads: Heads = field(default_factory=Heads)  # For an agent, the `Heads` that describe the reward signals.
    layer: LayerFactory = plain_layer  # Builds a policy's layer, with noise if the exploration needs that.
    window: int = 1  # the buffer's context length
    dataset_steps: int | None = None  # the size of the dataset, when learning offline
    compile: bool = False
    network: Any = None  # For an agent, the `Network` that the config chose.
    outbox: Outbox = field(default_factory=Outbox)
    load_policy: Callable[[str], Any] = _unavailable  # from a run's directory to its last policy
    load_dataset: Callable[..., Any] | None = None  # `longrein.datasets.load`, knowing the run's env
    name: str = ""  # tells apart the random streams of components of one group
    sequences: Sequences | None = None  # the lengths of the training sequences, if the network has memory
    critic_spaces: Spaces | None = None  # the spaces that an agent's critic reads, if they are not the actor's
    goals: Callable[[Sequence[str]], Any] = _unavailable  # from keys of the info to the env's `Goals`
    team: Team | None = None  # With several agents, the `Team` of this part's group.
    world: World = ALONE  # The `World` of the run's processes.

    @property
    def total_envs(self) -> int:
        """How far the clock moves in one step of all envs, in all processes."""
        return 1 if self.dataset_steps else self.num_envs // self.agents * self.world.size

    @property
    def agents(self) -> int:
        """The number of rows that a step has for each env."""
        return self.team.agents if self.team else 1

    def tensors(self, arrays: Tree) -> Tree:
        """Convert a tree of NumPy arrays to tensors on the run's device. Tensors stay as they are."""
        if not isinstance(arrays, np.ndarray):
            return arrays if isinstance(arrays, torch.Tensor) else tree.apply(self.tensors, arrays)
        tensor = torch.from_numpy(arrays if arrays.flags.writeable else arrays.copy())
        return tensor if self.device == _CPU else tensor.to(self.device, non_blocking=True)

    def scheduled(self, value: float | str) -> torch.Tensor:
        """Return a scalar tensor that always holds the present value of a number or a schedule."""
        return self.clock.follow(value, self.device)

    def pure(self, step: Function) -> Function:
        """Mark a function as a pure step, which runs as one compiled program if `compile=true`.

        A pure step has static shapes, calls no `.item()`, and does not branch on a tensor's value. It changes tensors
        only in place, changes no Python state, and takes its noise as an argument.
        """
        return cast(Function, CompiledStep(step)) if self.compile else step


class Component(Stateful):
    """The base of every agent, network, exploration, reward signal, buffer and hook.

    Its constructor takes a `Context`, and then its config's keys as keywords. Their annotations say which values are
    valid, and an `Args:` section in the class's docstring is what `longrein list` prints. Its attributes are saved in
    each checkpoint.

    Attributes:
        context: The run's `Context`.
        rng: A NumPy generator of the component's own, which resumes exactly.
        action_kinds: Set this on the class to those that it takes, of `discrete`, `continuous`, `multi-discrete` and
            `mixed`.
        offers: Set this on the class to the `Trait`s that it offers to the other parts.
        needs: Set this on the class to the `Trait`s that it needs of them. A run that lacks one is refused.
        takes_several_agents: Set this on the class of a buffer, or of a reward signal with a `record`, if it leaves out
            the rows in which `step.columns["present"]` is false.
        divided_options: Set this on the class to the options that are totals, of which each of the run's processes gets
            its share. By default that is `batch_size`.
        fixed_options: Set this on the class to the options that give its saved state its meaning, which a fork may not
            change.
        transient: Set this on the class to the names of attributes that are not to be saved.
    """

    group: ClassVar[str]
    action_kinds: ClassVar[tuple[ActionKind, ...]] = ("discrete", "continuous", "multi-discrete", "mixed")
    offers: ClassVar[tuple[Trait, ...]] = ()
    needs: ClassVar[tuple[Trait, ...]] = ()
    takes_several_agents: ClassVar[bool] = False
    divided_options: ClassVar[tuple[str, ...]] = ("batch_size",)
    fixed_options: ClassVar[tuple[str, ...]] = ()
    reads_teams: ClassVar[bool] = False  # whether its batches must hold the steps of whole teams
    transient: ClassVar[tuple[str, ...]] = ("context",)
    options_about_the_env: ClassVar[tuple[str, ...]] = ()  # Their effect cannot be tried out on random experience.

    def __init__(self, context: Context) -> None:
        self.context = context
        self.rng = randomness.stream(context.seed, f"{self.group}/{context.name}")
        learns = self.group in ("agent", "reward_signal")
        prefix = f"{self.group}/{context.name}" if context.name else self.group
        self.logged = Means(guard=prefix if learns else None)

    @classmethod
    def option_needs(cls, options: Mapping[str, Any]) -> Mapping[str, Trait | tuple[Trait, ...]]:
        """What else this part needs of the others because of its options, by the option that causes each need."""
        return {}

    @classmethod
    def option_conflicts(cls, options: Mapping[str, Any], context: Context) -> list[tuple[str, dict[str, Any]]]:
        """Find options that are valid alone but not together. Each conflict is a cause, and values that fix it.

        Of the context, only the spaces, the number of envs, `sequences` and `team` are known this early.
        """
        return []

    def added_columns(self) -> Mapping[str, Column]:
        """The columns that this part adds to each step. The buffer stores them, and returns them in `batch.columns`."""
        return {}

    def read_columns(self) -> Collection[str]:
        """The names of further columns that this part reads from `batch.columns`. `Storage.read` lists them."""
        return ()

    def log(self, **values: float | torch.Tensor) -> None:
        """Log scalars, as numbers or tensors, under the component's prefix.

        Each log entry holds their means since the entry before. Do not call it inside a pure step.
        """
        refuse_in_a_trace("it calls log")
        self.logged.add(values)

    def log_histogram(self, name: str, values: Any) -> None:
        """Log a histogram of an array or a tensor at the present step."""
        self.context.outbox.media.append(Histogram.of(self._media_name(name), values))

    def log_image(self, name: str, image: Any) -> None:
        """Log `[height, width]` or `[height, width, 3 or 4]` pixels, as bytes or as floats in [0, 1]."""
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
        """Draw a tensor of standard normal noise from `rng`. It is the same on every device."""
        return self.context.tensors(self.rng.standard_normal(shape, dtype=np.float32))
