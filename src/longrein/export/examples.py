"""Inputs on which to trace and check an exported policy, with the policy's own outputs for them."""

from typing import Any, NamedTuple, cast

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from longrein.core import tree
from longrein.core.actions import choices
from longrein.core.spaces import MASK, OWN, Spaces
from longrein.core.tree import Tree
from longrein.errors import ConfigError
from longrein.export.deployed import REWARD
from longrein.networks import Memory
from longrein.networks.normalizer import Normalizer
from longrein.networks.policy import RecurrentMemory
from longrein.networks.recurrent import MEMORY, Recurrent
from longrein.runs.saved_policy import SavedPolicy

_WIDEST_RANGE = 1000  # Wider bounds say nothing of where the values lie, and often stand for none at all.


class Examples(NamedTuple):
    inputs: dict[str, Tensor]  # the exported model's inputs, by name
    outputs: dict[str, np.ndarray]
    layout: Tree  # the policy's inputs, with the index of the model's input at each leaf
    windowed: bool


def examples_for(policy: SavedPolicy, count: int) -> Examples:
    """Make a batch of `count` examples. A policy with memory first plays a few steps, so its state is not blank."""
    spaces, actions, rng = policy.spaces, policy.spaces.actions, np.random.default_rng(0)
    memory = policy.network.memory(policy.context, count)
    for _ in range(1 if type(memory) is Memory else 3):
        inputs = memory.inputs(_observations(policy, rng, count))
        chosen = actions.to_env(actions.to_stored(policy.network.act(inputs)))
        inputs = tree.apply(torch.clone, inputs)
        memory.record(chosen, rng.normal(size=count))
    parts = tree.leaves(spaces.nested.nest(chosen) if spaces.nested else chosen)
    outputs = dict(zip(_unique(tree.names(spaces.action_layout, "chosen_action")), parts, strict=True))

    names, windowed = _observation_names(spaces), False
    if isinstance(memory, RecurrentMemory):
        encoder = cast(Recurrent, policy.network.encoder)
        names = encoder.with_memory(names, "state")
        if REWARD in encoder.extras:
            names[REWARD], inputs[REWARD] = REWARD, inputs[MEMORY][:, -2].clone()
        memory.held[:, -2] = 0  # The reward comes with the next call.
        outputs["next_state"] = memory.held
    elif type(memory) is not Memory:
        if not (isinstance(inputs, dict) and {"observation", "action"} <= inputs.keys()):
            raise ConfigError(f"This policy keeps its memory in a {type(memory).__name__}, which ONNX cannot hold.")
        names, windowed = {field: field for field in inputs} | {"observation": names}, True
        inputs["action"] = torch.from_numpy(actions.to_env(actions.to_stored(inputs["action"].numpy())))

    named: dict[str, Tensor] = {}
    tree.apply(named.setdefault, names, inputs)  # A mask that is part of the observation is one input, not two.
    return Examples(named, outputs, tree.apply(list(named).index, names), windowed)


def _observation_names(spaces: Spaces) -> Tree:
    """Name the model's input for each leaf of an observation. Only the env's leaves begin with `observation`."""
    layout = spaces.plain.layout
    remaining = iter(_unique(tree.names(layout, "observation")))
    names = tree.apply(lambda _: next(remaining), layout)
    if not spaces.masked:
        return names
    return {OWN: names, MASK: names[MASK] if _holds_its_mask(spaces) else MASK}


def _unique(names: list[str]) -> list[str]:
    """Append underscores to repeated names, which arise when keys with dots give two parts the same path."""
    found: list[str] = []
    for name in names:
        while name in found:
            name += "_"
        found.append(name)
    return found


def _holds_its_mask(spaces: Spaces) -> bool:
    layout = spaces.plain.layout
    return isinstance(layout, dict) and getattr(layout.get(MASK), "shape", None) == (spaces.actions.mask_size,)


def _observations(policy: SavedPolicy, rng: np.random.Generator, count: int) -> Tree:
    spaces, parts = policy.spaces, iter(policy.network.encoder.parts)
    observations = tree.apply(lambda space: _values(space, next(parts, None), rng, count), spaces.plain.layout)
    if not spaces.masked:
        return observations
    legal, starts = rng.random((count, spaces.actions.mask_size)) < 0.5, spaces.actions.first_columns
    legal[:, starts] |= ~np.logical_or.reduceat(legal, starts, 1)  # Each discrete action needs a legal value.
    if _holds_its_mask(spaces):
        observations[MASK][:] = legal
    return {OWN: observations, MASK: legal}


def _values(space: Any, encoder: nn.Module | None, rng: np.random.Generator, count: int) -> np.ndarray:
    """Draw plausible values for one part of an observation.

    They follow the encoder's statistics if it has any, else the bounds if those are narrow, else are about unit size.
    """
    shape = (count, *space.shape)
    if not isinstance(space, Box):
        counts, start = choices(space)
        return (start + rng.integers(counts, size=shape)).astype(space.dtype)
    low, high = (bound.astype(np.float64) for bound in (space.low, space.high))
    noise, layers = rng.normal(size=shape), encoder.modules() if encoder else ()
    if normalizer := next((layer for layer in layers if isinstance(layer, Normalizer)), None):
        mean, scale = (each.numpy().reshape(space.shape) for each in (normalizer.mean, normalizer.scale))
        values = mean + np.divide(noise, scale, out=np.zeros(shape), where=scale > 0)
    else:
        narrow = high <= low + _WIDEST_RANGE
        start, end = np.where(narrow, low, 0), np.where(narrow, high, 0)
        near_zero = np.select([low >= 0, high <= 0], [low + np.abs(noise), high - np.abs(noise)], noise)
        values = np.where(narrow, rng.uniform(start, end, shape), near_zero)
    return np.clip(values if space.dtype.kind == "f" else values.round(), low, high).astype(space.dtype)
