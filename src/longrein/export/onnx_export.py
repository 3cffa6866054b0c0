"""A saved policy as an ONNX model, which is checked against the policy before it is written."""

import contextlib
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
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
from longrein.errors import ConfigError, LongreinError, missing_extra
from longrein.export.examples import Examples, examples_for
from longrein.quiet import quietly
from longrein.store import files

_TRACED_BATCH_SIZE, _CHECKED_BATCH_SIZES = 8, (1, 13)
_TOLERANCE = 1e-3


class Deployed(nn.Module):
    """The module that is exported. `layout` is the tree of its inputs, with an input's index at each leaf.

    Besides the `observation`, a recurrent policy takes its `state` and perhaps the last `reward`. A policy whose memory
    is a window takes the fields of that window.
    """

    def __init__(self, policy: SavedPolicy, layout: Tree) -> None:
        super().__init__()
        self.network, self._actor = policy.network, Actor(policy.context, policy.network)
        self._layout, self._masked, self._nested = layout, policy.spaces.masked, policy.spaces.nested

    def forward(self, leaves: list[Tensor]) -> list[Tensor]:
        actor, given = self._actor, tree.apply(leaves.__getitem__, self._layout)
        if self._masked:
            given["observation"][MASK] = given["observation"][MASK].bool()
        if "action" in given:
            window = given | {"action": actor.for_the_agent(given["action"])}
            return self._parts(actor.for_the_env(self.network(window))[1])
        if "state" not in given:
            return self._parts(actor.act(None, given["observation"], self.network).env_action)
        # The state holds the last action, whose reward has come only with this call.
        state, begun = given["state"][:, :-2], given["state"][:, -1:]
        reward = given.get("reward", begun[:, 0] * 0)
        decision = actor.act(torch.cat([state, reward[:, None] * begun, begun], -1), given["observation"], self.network)
        return [*self._parts(decision.env_action), actor.remember(decision.carry, decision.env_action, reward * 0)]

    def _parts(self, action: Tensor) -> list[Tensor]:
        return tree.leaves(self._nested.nest(action)) if self._nested else [action]


def export(policy: SavedPolicy, path: Path) -> str:
    """Write the ONNX model, after checking that onnxruntime reproduces the policy's actions, and describe it."""
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise ConfigError(missing_extra("An ONNX model", "onnx")) from error
    if observers := policy.hooks.by_name:
        raise ConfigError(f"Hook {next(iter(observers))} transforms observations in Python, which ONNX cannot hold.")
    with _explaining("The policy fails on made-up observations"):
        examples = examples_for(policy, max(_CHECKED_BATCH_SIZES))
    with _explaining("PyTorch cannot convert this policy to ONNX"), quietly():
        content = _convert(policy, examples)
    with _explaining("onnxruntime cannot run the model"):
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # Its errors arrive as exceptions too.
        session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        for size in _CHECKED_BATCH_SIZES:
            _check(session, policy, examples, size)
    with files.new_folders([path.parent]), files.atomic(path) as file:
        file.write(content)
    ends = [*(("Input ", end) for end in session.get_inputs()), *(("Output", end) for end in session.get_outputs())]
    return "\n".join([f"Wrote {path}", *(f"  {role}  {end.name} {end.type} {end.shape}" for role, end in ends)])


def _convert(policy: SavedPolicy, examples: Examples) -> bytes:
    model = Deployed(policy, examples.layout).eval()
    leaves = [leaf[:_TRACED_BATCH_SIZE].clone() for leaf in examples.inputs.values()]
    batch: Any = torch.export.Dim("batch")
    shapes = ([{0: batch} for _ in leaves],)
    with torch.no_grad():
        try:
            traced = torch.export.export(model, (leaves,), dynamic_shapes=shapes, strict=False)
        except Exception:  # `len(x)` in a user's network fixes the batch size, except in the slower, strict mode.
            traced = torch.export.export(model, (leaves,), dynamic_shapes=shapes, strict=True)
        program = torch.onnx.export(
            traced,
            (leaves,),
            input_names=list(examples.inputs),
            output_names=list(examples.outputs),
            dynamic_shapes=shapes,
            dynamo=True,
        )
    assert program is not None
    return program.model_proto.SerializeToString()


def _check(session: Any, policy: SavedPolicy, examples: Examples, size: int) -> None:
    """Compare the model's outputs with the policy's, for a batch of another size than the traced one."""
    outputs = session.run(None, {end.name: examples.inputs[end.name][:size].numpy() for end in session.get_inputs()})
    spaces = tree.leaves(policy.spaces.action_layout)
    for found, (name, expected), space in zip_longest(outputs, examples.outputs.items(), spaces):
        if found.shape != expected[:size].shape or not _agree(found, expected[:size], space):
            raise LongreinError(
                f"The ONNX model does not give the policy's {name} for a batch of {size}, so it was not written. "
                "A network of your own must treat each row by itself, and draw no random numbers when it is evaluated."
            )


def _agree(found: np.ndarray, expected: np.ndarray, space: Any) -> bool:
    """Whether an output matches the policy's: exactly if it is discrete, else within a share of the action's range.

    `space` is None for the recurrent state.
    """
    if space is not None and not isinstance(space, Box):
        return np.array_equal(found, expected)
    scale = 1 if space is None else ContinuousActions(space).scale.reshape(space.shape)
    return np.allclose(found, expected, rtol=_TOLERANCE, atol=_TOLERANCE * scale)


@contextlib.contextmanager
def _explaining(failure: str) -> Iterator[None]:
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
            "A network of your own must use only PyTorch operations that ONNX has, and not branch on a tensor's values."
        ) from error
