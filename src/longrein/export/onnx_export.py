"""A saved policy as an ONNX model: raw observations in, actions that the env accepts out."""

import contextlib
import io
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from longrein.core import tree
from longrein.core.spaces import Spaces
from longrein.core.tree import Tree
from longrein.errors import ConfigError, LongreinError, missing_extra
from longrein.networks import Memory
from longrein.runs.saved_policy import SavedPolicy
from longrein.store import files


class _EnvActions(nn.Module):
    """The conversions of `core.actions`, on tensors."""

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        actions, space = spaces.actions, spaces.action
        self._shape, self._continuous = actions.shape, actions.kind == "continuous"
        self._dtype = torch.from_numpy(np.zeros(0, space.dtype)).dtype
        if self._continuous:
            self._offset, self._scale = torch.tensor(actions.centre), torch.tensor(actions.scale)
            self._low, self._high = (torch.tensor(getattr(space, end).astype(actions.dtype)) for end in ("low", "high"))
        else:
            self._offset = torch.tensor(actions.to_stored(np.zeros(actions.shape, np.int64)).astype(np.int64))

    def to_env(self, action: Tensor) -> Tensor:
        if not self._continuous:
            return (action + self._offset).to(self._dtype)
        stored = (action * self._scale + self._offset).reshape(-1, *self._shape)
        stored = stored if self._dtype.is_floating_point else stored.round()
        return stored.maximum(self._low).minimum(self._high).to(self._dtype)

    def to_agent(self, window: Tensor) -> Tensor:
        if not self._continuous:
            return window.long() - self._offset
        return ((window.reshape(*window.shape[:2], -1) - self._offset) / self._scale).float()


class _Deployed(nn.Module):
    def __init__(self, policy: SavedPolicy, layout: Tree, windowed: bool) -> None:
        super().__init__()
        self.network, self.actions = policy.network, _EnvActions(policy.spaces)
        self._layout, self._windowed = layout, windowed

    def forward(self, leaves: list[Tensor]) -> Tensor:
        remaining = iter(leaves)
        inputs = tree.apply(lambda _: next(remaining), self._layout)
        if self._windowed:
            inputs["action"] = self.actions.to_agent(inputs["action"])
        return self.actions.to_env(self.network(inputs))


def export(policy: SavedPolicy, path: Path) -> str:
    """Write the model, once onnxruntime has given the policy's own actions with it, and describe it."""
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise ConfigError(missing_extra("An ONNX model", "onnx")) from error
    if observers := policy.hooks.by_name:
        raise ConfigError(f"Hook {next(iter(observers))} transforms observations in Python, which ONNX cannot hold.")
    spaces, count = policy.spaces, 8
    observation = spaces.new_observations(count)
    spaces.observation.seed(0)
    for row in range(count):
        tree.put(observation, row, spaces.observation.sample())
    memory = policy.network.memory(policy.context, count)
    windowed, inputs = type(memory) is not Memory, memory.inputs(observation)
    expected = spaces.actions.to_env(spaces.actions.to_stored(policy.network.act(inputs)))
    if windowed:
        inputs["action"] = torch.from_numpy(spaces.actions.to_env(spaces.actions.to_stored(inputs["action"].numpy())))
    names, leaves = _names(inputs, "" if windowed else "observation"), tree.leaves(inputs)
    content = _convert(_Deployed(policy, tree.apply(lambda _: None, inputs), windowed).eval(), leaves, names)

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    (actual,) = session.run(None, {name: leaf.numpy() for name, leaf in zip(names, leaves, strict=True)})
    if not np.allclose(actual, expected, rtol=1e-3, atol=1e-3):
        raise LongreinError("The ONNX model does not give the policy's actions, so it was not written.")
    with files.writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    with files.atomic(path) as file:
        file.write(content)
    ends = [*(("Input ", end) for end in session.get_inputs()), ("Output", session.get_outputs()[0])]
    return "\n".join([f"Wrote {path}", *(f"  {role}  {end.name} {end.type} {end.shape}" for role, end in ends)])


def _convert(model: nn.Module, leaves: list[Tensor], names: list[str]) -> bytes:
    batch: Any = torch.export.Dim("batch")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()), torch.no_grad():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            model,
            (leaves,),
            input_names=names,
            output_names=["chosen_action"],
            dynamic_shapes=([{0: batch}] * len(leaves),),
            dynamo=True,
        )
    assert program is not None
    return program.model_proto.SerializeToString()


def _names(inputs: Tree, prefix: str) -> list[str]:
    if not isinstance(inputs, (dict, tuple)):
        return [prefix]
    parts = inputs.items() if isinstance(inputs, dict) else enumerate(inputs)
    return [name for key, part in parts for name in _names(part, f"{prefix}.{key}".lstrip("."))]
