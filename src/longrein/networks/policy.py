"""What every policy can do, and the policies that several agents share."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from longrein.compiler.compiled import CompiledStep
from longrein.compiler.layers import Module
from longrein.compiler.watching import Constants
from longrein.core.component import Context
from longrein.core.experience import for_tensors, is_for_tensors
from longrein.core.tree import Tree
from longrein.networks import modes
from longrein.networks.distributions import Bounds, Categorical, Gaussian, Mixed, distribution_of
from longrein.networks.encoder import Encoder
from longrein.networks.memory import Memory, RecurrentMemory
from longrein.networks.network import Network
from longrein.networks.recurrent import Recurrent


class Policy(Module):
    """The network that acts, and that is saved.

    A subclass passes its encoder to this constructor, and writes `forward`, which maps a batch of observations to
    deterministic actions in agent form.

    Attributes:
        encoder: The `Encoder`, from observations to features.
    """

    encoder: Encoder
    transient: ClassVar[tuple[str, ...]] = ("compiled", "_constants")

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder
        self.compiled: dict[str, CompiledStep] | None = None
        self._constants: Constants | None = None

    def compile_acting(self) -> None:
        self.compiled, self._constants = {}, Constants(self)

    def memory(self, context: Context) -> Memory:
        if isinstance(self.encoder, Recurrent):
            return RecurrentMemory(context, self.encoder, self.run)
        return Memory(context)

    def evaluating(self) -> AbstractContextManager[None]:
        """Evaluation mode for a block: layers that carry noise use their mean."""
        return modes.evaluating(self)

    @for_tensors
    def act(self, inputs: Tree) -> np.ndarray:
        """Return the deterministic actions as a NumPy array.

        An exploration calls this with the `inputs` that it was given.
        """
        return self.infer(self.__call__, inputs)

    def infer(self, method: Callable[[Tree], torch.Tensor], inputs: Tree) -> np.ndarray:
        """The result of `run` as an array."""
        if self.compiled is None:
            with torch.inference_mode():
                return method(inputs).cpu().numpy()
        result = self.run(method, inputs)
        return (result if result.is_cpu else result.cpu()).numpy()  # Even a needless `cpu()` costs time.

    def run(self, method: Callable[[Tree], torch.Tensor], inputs: Tree) -> torch.Tensor:
        """Call a pure method of this policy without gradients.

        Evaluation is never compiled, so that it agrees with the loaded policy.
        """
        if self.compiled is None or not self.training:
            with torch.no_grad():
                return method(inputs)
        if (step := self.compiled.get(method.__name__)) is None:
            step = self.compiled[method.__name__] = CompiledStep(method, self._constants, learns=False)
        return step(inputs)

    def pure(self, step: Callable[..., Any]) -> Callable[..., Any]:
        """Compile a pure step that acts with this policy, if its acting is compiled. Call it without gradients."""
        return step if self.compiled is None else CompiledStep(step, self._constants, learns=False)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the compiled steps, which read the original's weights. A copy therefore acts eagerly."""
        return {**super().__getstate__(), "compiled": None, "_constants": None}

    def sample(self, inputs: Tree, rng: np.random.Generator) -> np.ndarray:
        """Sample an action. Only agents that offer a stochastic policy have this."""
        raise NotImplementedError

    def samples_tensors(self) -> bool:
        """Whether `draw` and `sampled` together do what `sample` does."""
        return is_for_tensors(self.sample)

    def draw(self, rng: np.random.Generator, steps: int, count: int) -> Tree:
        """Draw the noise that `steps` calls of `sample` would draw for `count` envs."""
        raise NotImplementedError

    def sampled(self, inputs: Tree, noise: Tree) -> Tensor:
        """The action that `sample` gives with one step of that noise."""
        raise NotImplementedError

    def values(self, inputs: Tree) -> torch.Tensor:
        """Each action's combined value in the env's units, `[B, actions]`, if the agent offers action values."""
        raise NotImplementedError

    def learned_values(self, inputs: Tree) -> torch.Tensor:
        """Each action's value in the units that the agent learns in, which differ where rewards are normalised."""
        return self.values(inputs)


class StochasticActor(Policy):
    """A categorical or Gaussian policy, or both. Gaussian samples are clipped only on their way to the env."""

    head: nn.Module
    distribution: Categorical | Gaussian | Mixed

    def __init__(
        self, context: Context, hidden: Sequence[int], activation: str, normalize: bool, log_std: float = 0.0
    ) -> None:
        network = Network.of(context)
        super().__init__(network.encoder(normalize))
        actions = context.spaces.actions
        self.head = network.actor(self.encoder.size, hidden, actions.size, activation, context.layer, gain=0.01)
        self.distribution = distribution_of(actions, log_std)
        self.to(context.device)

    def forward(self, observation: Tree) -> Tensor:
        return self.distribution.mode(self._output(self.encoder(observation), observation))

    @for_tensors
    def sample(self, inputs: Tree, rng: np.random.Generator) -> np.ndarray:
        return self.distribution.sample(self.infer(self._described, inputs), rng)

    def samples_tensors(self) -> bool:
        return super().samples_tensors() and is_for_tensors(self.distribution.sample)

    def draw(self, rng: np.random.Generator, steps: int, count: int) -> Tree:
        return self.distribution.draw(rng, steps, count)

    def sampled(self, inputs: Tree, noise: Tree) -> Tensor:
        return self.distribution.sampled(self._output(self.encoder(inputs), inputs), noise)

    def logits(self, inputs: Tree) -> Tensor:
        """The logits of discrete actions, `[B, actions]`. An illegal action's is far below any other."""
        return self._output(self.encoder(inputs), inputs)

    def _described(self, observation: Tree) -> Tensor:
        return self.distribution.describe(self._output(self.encoder(observation), observation))

    def evaluate(self, features: Tensor, action: Tensor, observation: Tree) -> tuple[Tensor, Tensor]:
        """The log-probability of `action` and the entropy, `[B]` each. The observation has the mask, if any."""
        return self.distribution.evaluate(self._output(features, observation), action)

    def _output(self, features: Tensor, observation: Tree) -> Tensor:
        return self.encoder.restrict(self.head(features), observation)


class DeterministicActor(Policy):
    """A continuous action, squashed into its bounds."""

    head: nn.Module
    bounds: Bounds

    def __init__(self, context: Context, hidden: Sequence[int], activation: str, normalize: bool) -> None:
        network = Network.of(context)
        super().__init__(network.encoder(normalize))
        self.head = network.actor(self.encoder.size, hidden, context.spaces.actions.size, activation, context.layer)
        self.bounds = Bounds(context.spaces.actions)
        self.to(context.device)

    def forward(self, observation: Tree) -> Tensor:
        return self.bounds.squash(self.head(self.encoder(observation)))
