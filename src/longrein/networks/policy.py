"""What every policy can do. A policy is the part of an agent that acts, and that is saved."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn

from longrein.compiler.compiled import CompiledStep
from longrein.compiler.watching import Constants
from longrein.core.component import Context
from longrein.core.state import Stateful
from longrein.core.tree import Tree
from longrein.networks import modes
from longrein.networks.encoder import Encoder
from longrein.networks.recurrent import FEATURES, Recurrent


class Memory(Stateful):
    """What a policy remembers of each env's episode. Whoever steps the envs owns one. This one keeps
    nothing, and hands the policy the observation alone."""

    transient: ClassVar[tuple[str, ...]] = ("context",)

    held: Any = None  # `[envs, ...]`, where each step is to carry what its policy remembered

    def __init__(self, context: Context) -> None:
        self.context = context

    @property
    def reads_rewards(self) -> bool:
        """Whether the policy's actions depend on the rewards that `record` is given."""
        return False

    def aim_at(self, returns: np.ndarray) -> None:
        """Set each env's target return, if the policy takes one."""

    def inputs(self, observation: Tree) -> Tree:
        """The policy's input tensors, given each env's newest observation."""
        return self.context.tensors(observation)

    def record(self, action: np.ndarray, reward: np.ndarray) -> None:
        """Note the actions that the envs received, and their rewards."""

    def reset(self, ended: np.ndarray) -> None:
        """Forget the episodes of the envs where `ended` holds."""


class RecurrentMemory(Memory):
    """The memory of a policy with a `Recurrent` encoder, whose module describes its layout. Only `record` advances
    it."""

    transient = ("_policy", "_encoder", "_advanced")

    def __init__(self, context: Context, policy: "Policy", encoder: Recurrent, num_envs: int) -> None:
        super().__init__(context)
        self._policy, self._encoder, self._advanced = policy, encoder, np.zeros(0)
        self.held = np.zeros((num_envs, encoder.memory_width), np.float32)

    @property
    def reads_rewards(self) -> bool:
        return "reward" in self._encoder.extras

    def inputs(self, observation: Tree) -> Tree:
        """The policy's inputs, with their features already worked out, so that it can be called many times cheaply."""
        encoder, tensors = self._encoder, self.context.tensors
        inputs = tensors(encoder.with_memory(observation, self.held))
        self._advanced = self._policy.infer(encoder.advance, inputs)
        return inputs | {FEATURES: tensors(self._advanced[:, : encoder.size])}

    def record(self, action: np.ndarray, reward: np.ndarray) -> None:
        state, count = self._advanced[:, -self._encoder.cell.state_size :], len(reward)
        action = self.context.spaces.actions.to_agent(action).reshape(count, -1)
        self.held = np.concatenate([state, action, reward[:, None], np.ones((count, 1))], 1, dtype=np.float32)

    def reset(self, ended: np.ndarray) -> None:
        self.held = np.where(ended[:, None], np.float32(0), self.held)


class Policy(nn.Module):
    """The network that acts. Its `forward` maps inputs to the deterministic action, in agent form."""

    transient: ClassVar[tuple[str, ...]] = ("compiled", "_constants")

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder
        self.compiled: dict[str, CompiledStep] | None = None
        self._constants: Constants | None = None

    def compile_acting(self) -> None:
        self.compiled, self._constants = {}, Constants(self)

    def memory(self, context: Context, num_envs: int) -> Memory:
        if isinstance(self.encoder, Recurrent):
            return RecurrentMemory(context, self, self.encoder, num_envs)
        return Memory(context)

    def evaluating(self) -> AbstractContextManager[None]:
        """Evaluation mode for a block: layers that carry noise use their mean."""
        return modes.evaluating(self)

    def act(self, inputs: Tree) -> np.ndarray:
        return self.infer(self.__call__, inputs)

    def infer(self, method: Callable[[Tree], torch.Tensor], inputs: Tree) -> np.ndarray:
        """Call a pure method of this policy without gradients. Evaluation is never compiled, so that it
        agrees with the loaded policy."""
        if self.compiled is None or not self.training:
            with torch.inference_mode():
                return method(inputs).cpu().numpy()
        if method.__name__ not in self.compiled:
            self.compiled[method.__name__] = CompiledStep(method, self._constants, learns=False)
        result = self.compiled[method.__name__](inputs)
        return (result if result.is_cpu else result.cpu()).numpy()  # Even a needless `cpu()` takes its time.

    def __getstate__(self) -> dict[str, Any]:
        """A copy acts eagerly, since what was compiled reads the original's weights."""
        return {**super().__getstate__(), "compiled": None, "_constants": None}

    def sample(self, inputs: Tree, rng: np.random.Generator) -> np.ndarray:
        """Sample an action. Only agents that offer a stochastic policy have this."""
        raise NotImplementedError

    def values(self, inputs: Tree) -> torch.Tensor:
        """Each action's combined value in the env's units, `[B, actions]`, if the agent offers action values."""
        raise NotImplementedError

    def learned_values(self, inputs: Tree) -> torch.Tensor:
        """Each action's value in the units that the agent learns in, which differ where rewards are normalised."""
        return self.values(inputs)
