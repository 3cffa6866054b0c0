"""What every export of a policy shares: the module that is traced, and the check of the result against the policy."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from longrein.actor import Actor
from longrein.assembly.saved_policy import SavedPolicy
from longrein.core import tree
from longrein.core.actions import ContinuousActions
from longrein.core.spaces import MASK
from longrein.core.tree import Tree
from longrein.errors import ConfigError, LongreinError
from longrein.export.examples import Examples, examples_for
from longrein.export.packed_history import PackedHistory

_TRACED_BATCH_SIZE, _CHECKED_BATCH_SIZES = 8, (1, 13)
_TOLERANCE = 1e-3


class Deployed(nn.Module):
    """The module that is exported. `layout` is the tree of its inputs, with an input's index at each leaf.

    Besides the `observation`, a recurrent policy takes its `state` and perhaps the last `reward`. A policy whose memory
    is a window takes the fields of that window. With `env.history`, it also takes and returns its `history`.
    """

    def __init__(self, policy: SavedPolicy, layout: Tree) -> None:
        super().__init__()
        self.network, self._actor = policy.network, Actor(policy.context, policy.network)
        self._layout, self._masked, self._nested = layout, policy.spaces.masked, policy.spaces.nested
        self._seat = policy.seat
        self._history = policy.history and PackedHistory(policy.history, policy.inputs)

    def forward(self, leaves: list[Tensor]) -> list[Tensor]:
        given = tree.apply(leaves.__getitem__, self._layout)
        if self._masked:
            given["observation"][MASK] = given["observation"][MASK].bool()
        if self._seat:
            given["observation"] = self._seat.extended(given["observation"])
        if not self._history:
            return self._outputs(given)
        stack = self._history.pushed(given["history"], given["observation"])
        return [*self._outputs(given | {"observation": stack}), self._history.packed(stack)]

    def _outputs(self, given: dict[str, Tree]) -> list[Tensor]:
        actor = self._actor
        if "action" in given:
            window = given | {"action": actor.for_the_agent(given["action"])}
            return self._parts(actor.for_the_env(self.network(window))[1])
        if "state" not in given:
            return self._parts(actor.act(None, given["observation"], self.network).env_action)
        # The state holds the last action. Its reward arrives only with this call, so it is filled in here.
        state, begun = given["state"][:, :-2], given["state"][:, -1:]
        reward = given.get("reward", begun[:, 0] * 0)
        decision = actor.act(torch.cat([state, reward[:, None] * begun, begun], -1), given["observation"], self.network)
        return [*self._parts(decision.env_action), actor.remember(decision.carry, decision.env_action, reward * 0)]

    def _parts(self, action: Tensor) -> list[Tensor]:
        return tree.leaves(self._nested.nest(action)) if self._nested else [action]


def exportable(policy: SavedPolicy, kind: str) -> Examples:
    """Return the examples on which to trace and check the model. Raise if the policy cannot be exported as `kind`."""
    if observers := policy.hooks.by_name:
        raise ConfigError(f"Hook {next(iter(observers))} transforms observations in Python, which {kind} cannot hold.")
    if policy.history and policy.context.window > 1:
        raise ConfigError(f"A policy that reads a window of steps cannot be exported to {kind} with env.history.")
    with explaining("The policy fails on made-up observations", kind):
        return examples_for(policy, max(_CHECKED_BATCH_SIZES))


@torch.no_grad()
def as_a_graph(model: Deployed, examples: Examples) -> tuple[torch.export.ExportedProgram, list[Tensor], Any]:
    """Capture the model for any batch size. Return that, the inputs that it was captured on, and their dynamic shapes.

    This raises if the model branches on a tensor's values.
    """
    leaves = [leaf[:_TRACED_BATCH_SIZE].clone() for leaf in examples.inputs.values()]
    batch: Any = torch.export.Dim("batch")
    shapes = ([{0: batch} for _ in leaves],)
    try:
        return torch.export.export(model, (leaves,), dynamic_shapes=shapes, strict=False), leaves, shapes
    except Exception:  # `len(x)` in a user's network fixes the batch size, except in the slower, strict mode.
        return torch.export.export(model, (leaves,), dynamic_shapes=shapes, strict=True), leaves, shapes


def check(
    model: Callable[[dict[str, Tensor]], Sequence[np.ndarray]], policy: SavedPolicy, examples: Examples, kind: str
) -> None:
    """Compare a model's outputs with the policy's, for batches of other sizes than the traced one."""
    spaces = tree.leaves(policy.spaces.action_layout)
    for size in _CHECKED_BATCH_SIZES:
        outputs = model({name: values[:size] for name, values in examples.inputs.items()})
        for found, (name, expected), space in zip_longest(outputs, examples.outputs.items(), spaces):
            if found.shape != expected[:size].shape or not _agree(found, expected[:size], space):
                raise LongreinError(
                    f"The {kind} model does not give the policy's {name} for a batch of {size}, so it was not "
                    "written. A network of your own must treat each row by itself, and draw no random numbers when it "
                    "is evaluated."
                )


@contextlib.contextmanager
def explaining(failure: str, kind: str) -> Iterator[None]:
    """Turn a library's error into a message that gives its root cause."""
    try:
        yield
    except LongreinError:
        raise
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        lines = " ".join(str(cause).strip().splitlines()[:2])
        raise LongreinError(
            f"{failure}, so no model was written ({type(cause).__name__}: {lines:.400}). "
            f"A network of your own must use only PyTorch operations that {kind} has, and not branch on a tensor's "
            "values."
        ) from error


def _agree(found: np.ndarray, expected: np.ndarray, space: Any) -> bool:
    """Whether an output matches the policy's: exactly if it is discrete, else within a share of the action's range.

    `space` is None for the recurrent state and the history.
    """
    if space is not None and not isinstance(space, Box):
        return np.array_equal(found, expected)
    scale = 1 if space is None else ContinuousActions(space).scale.reshape(space.shape)
    return np.allclose(found, expected, rtol=_TOLERANCE, atol=_TOLERANCE * scale)
