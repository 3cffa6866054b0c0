"""A saved policy as an ONNX model: raw observations in, actions that the env accepts out."""

import contextlib
import io
import logging
import warnings
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from longrein.core import tree
from longrein.core.spaces import MASK, OWN, Spaces
from longrein.core.tree import Tree
from longrein.errors import ConfigError, LongreinError, missing_extra
from longrein.networks import Memory
from longrein.networks.policy import RecurrentMemory
from longrein.networks.recurrent import FEATURES, MEMORY, Recurrent
from longrein.runs.saved_policy import SavedPolicy
from longrein.store import files

_REWARD = "reward"


class _EnvActions(nn.Module):
    """The conversions of `core.actions`, on tensors. Choices in a flat vector are entries of scale 1."""

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        actions, space = spaces.actions, spaces.action
        self._shape, self._continuous = actions.shape, actions.kind in ("continuous", "mixed")
        self._dtype, self._nested = _torch_dtype(space), spaces.nested
        if self._continuous:
            own = getattr(actions, "continuous", actions)
            starts = space.low.ravel()[: getattr(actions, "count", 0)].astype(actions.dtype)
            self._offset, self._scale = (
                torch.tensor(np.append(*pair)) for pair in ((starts, own.centre), (starts * 0 + 1, own.scale))
            )
            self._low, self._high = (torch.tensor(getattr(space, end).astype(actions.dtype)) for end in ("low", "high"))
        else:
            self._offset = torch.tensor(actions.to_stored(np.zeros(actions.shape, np.int64)).astype(np.int64))

    def to_env(self, action: Tensor) -> Tensor:
        if not self._continuous:
            return (action + self._offset).to(self._dtype)
        stored = (action * self._scale + self._offset).reshape(-1, *self._shape)
        return _cast(stored.maximum(self._low).minimum(self._high), self._dtype)

    def parts(self, flat: Tensor) -> list[Tensor]:
        return (
            tree.leaves(self._nested.nest(flat, lambda part, leaf: _cast(part, _torch_dtype(leaf))))
            if self._nested
            else [flat]
        )

    def to_agent(self, window: Tensor) -> Tensor:
        if not self._continuous:
            return window.long() - self._offset
        return ((window.reshape(*window.shape[:2], -1) - self._offset) / self._scale).float()


class _Deployed(nn.Module):
    """`layout` is that of the policy's inputs, with the number of the model's input at each leaf."""

    def __init__(self, policy: SavedPolicy, layout: Tree, windowed: bool) -> None:
        super().__init__()
        self.network, self.actions = policy.network, _EnvActions(policy.spaces)
        self._layout, self._windowed, self._masked = layout, windowed, policy.spaces.masked

    def forward(self, leaves: list[Tensor]) -> list[Tensor]:
        inputs = tree.apply(leaves.__getitem__, self._layout)
        if self._windowed:
            inputs["action"] = self.actions.to_agent(inputs["action"])
        if self._masked:
            shown = inputs["observation"] if self._windowed else inputs
            shown[MASK] = shown[MASK].bool()
        if isinstance(self.network.encoder, Recurrent):
            return self._remembering(self.network.encoder, inputs)
        return self.actions.parts(self.actions.to_env(self.network(inputs)))

    def _remembering(self, encoder: Recurrent, inputs: Tree) -> list[Tensor]:
        """The next state holds the chosen action. Its reward comes with the next call."""
        state, begun = inputs[MEMORY][:, :-2], inputs[MEMORY][:, -1:]
        reward = inputs.get(_REWARD, begun[:, 0] * 0)
        advanced = encoder.advance(inputs | {MEMORY: torch.cat([state, reward[:, None] * begun, begun], -1)})
        action = self.actions.to_env(self.network(inputs | {FEATURES: advanced[:, : encoder.size]}))
        played = self.actions.to_agent(action[:, None])[:, 0]
        return [*self.actions.parts(action), encoder.left(advanced, played, reward * 0)]


def _torch_dtype(space: Any) -> torch.dtype:
    return torch.from_numpy(np.zeros(0, space.dtype)).dtype


def _cast(values: Tensor, dtype: torch.dtype) -> Tensor:
    return (values.round() if values.is_floating_point() and not dtype.is_floating_point else values).to(dtype)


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
    if spaces.masked and _holds_its_mask(spaces):
        observation[MASK][:] = observation[OWN][MASK] != 0
    memory = policy.network.memory(policy.context, count)
    recurrent = isinstance(memory, RecurrentMemory)
    for _ in range(1 + 2 * recurrent):  # so that the state is not blank
        inputs = memory.inputs(observation)
        expected = spaces.actions.to_env(spaces.actions.to_stored(policy.network.act(inputs)))
        memory.record(expected, np.linspace(-1, 1, count))
    parts = tree.leaves(spaces.nested.nest(expected) if spaces.nested else expected)
    if recurrent:
        del inputs[FEATURES]
        if _REWARD in cast(Recurrent, policy.network.encoder).extras:
            inputs[_REWARD] = inputs[MEMORY][:, -2].clone()
        memory.held[:, -2] = 0
        parts.append(memory.held)
    windowed = type(memory) is not Memory and not recurrent
    if windowed:
        inputs["action"] = torch.from_numpy(spaces.actions.to_env(spaces.actions.to_stored(inputs["action"].numpy())))
    layout, feed = _named_inputs(inputs, spaces, windowed, recurrent)
    outputs = tree.names(spaces.action_layout, "chosen_action") + ["next_state"] * recurrent
    content = _convert(_Deployed(policy, layout, windowed).eval(), list(feed.values()), list(feed), outputs)

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    actual = session.run(None, {end.name: feed[end.name].numpy() for end in session.get_inputs()})
    if not all(np.allclose(*pair, rtol=1e-3, atol=1e-3) for pair in zip(actual, parts, strict=True)):
        raise LongreinError("The ONNX model does not give the policy's actions, so it was not written.")
    with files.writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    with files.atomic(path) as file:
        file.write(content)
    ends = [*(("Input ", end) for end in session.get_inputs()), *(("Output", end) for end in session.get_outputs())]
    return "\n".join([f"Wrote {path}", *(f"  {role}  {end.name} {end.type} {end.shape}" for role, end in ends)])


def _named_inputs(inputs: Tree, spaces: Spaces, windowed: bool, recurrent: bool) -> tuple[Tree, dict[str, Tensor]]:
    """The model's inputs by name, and which of them each of the policy's is. A mask is `action_mask`, unless it is
    a part of the env's own observation."""
    names = tree.names(inputs, "" if windowed or (recurrent and not spaces.masked) else "observation")
    if recurrent:
        prefix = "observation." * spaces.masked
        names = [{prefix + MEMORY: "state", prefix + _REWARD: _REWARD}.get(name, name) for name in names]
    if spaces.masked:
        renamed = {f"observation.{MASK}": f"observation.{MASK}" if _holds_its_mask(spaces) else MASK}
        names = [renamed.get(name, name.replace(f"observation.{OWN}", "observation", 1)) for name in names]
    feed = dict(
        reversed(list(zip(names, tree.leaves(inputs), strict=True)))
    )  # The env's own part comes first, and wins.
    feed = {name: feed[name] for name in names}
    numbers = iter([list(feed).index(name) for name in names])
    return tree.apply(lambda _: next(numbers), inputs), feed


def _holds_its_mask(spaces: Spaces) -> bool:
    own = spaces.plain.layout
    return isinstance(own, dict) and getattr(own.get(MASK), "shape", None) == (spaces.actions.mask_size,)


def _convert(model: nn.Module, leaves: list[Tensor], names: list[str], outputs: list[str]) -> bytes:
    batch: Any = torch.export.Dim("batch")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()), torch.no_grad():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            model,
            (leaves,),
            input_names=names,
            output_names=outputs,
            dynamic_shapes=([{0: batch}] * len(leaves),),
            dynamo=True,
        )
    assert program is not None
    return program.model_proto.SerializeToString()
