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
    inputs: dict[str, Tensor]  # the model's, by name
    outputs: dict[str, np.ndarray]
    layout: Tree  # the policy's inputs, with the number of the model's input at each leaf
    windowed: bool


def examples_for(policy: SavedPolicy, count: int) -> Examples:
    """`count` rows, each a few steps into an episode, so that no memory is blank."""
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
    """The input's name for each leaf of an observation. The env's own all begin with `observation`, and ours never."""
    layout = spaces.plain.layout
    remaining = iter(_unique(tree.names(layout, "observation")))
    own = tree.apply(lambda _: next(remaining), layout)
    if not spaces.masked:
        return own
    return {OWN: own, MASK: own[MASK] if _holds_its_mask(spaces) else MASK}


def _unique(names: list[str]) -> list[str]:
    """Keys with dots in them can give two parts the same path. The later part gets an underscore."""
    found: list[str] = []
    for name in names:
        while name in found:
            name += "_"
        found.append(name)
    return found


def _holds_its_mask(spaces: Spaces) -> bool:
    own = spaces.plain.layout
    return isinstance(own, dict) and getattr(own.get(MASK), "shape", None) == (spaces.actions.mask_size,)


def _observations(policy: SavedPolicy, rng: np.random.Generator, count: int) -> Tree:
    spaces, parts = policy.spaces, iter(policy.network.encoder.parts)
    own = tree.apply(lambda space: _values(space, next(parts, None), rng, count), spaces.plain.layout)
    if not spaces.masked:
        return own
    legal, starts = rng.random((count, spaces.actions.mask_size)) < 0.5, spaces.actions.first_columns
    legal[:, starts] |= ~np.logical_or.reduceat(legal, starts, 1)  # Each choice needs a legal option.
    if _holds_its_mask(spaces):
        own[MASK][:] = legal
    return {OWN: own, MASK: legal}


def _values(space: Any, encoder: nn.Module | None, rng: np.random.Generator, count: int) -> np.ndarray:
    """Plausible values of one part: like those seen in training if its encoder has statistics, else within narrow
    bounds, else of about unit size."""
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
