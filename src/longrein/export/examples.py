"""Inputs on which to trace and check an exported policy, with the policy's own outputs for them."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box
from torch import Tensor, nn

from longrein.assembly.saved_policy import SavedPolicy
from longrein.core import tree
from longrein.core.actions import choices
from longrein.core.spaces import MASK, OWN, Spaces
from longrein.core.tree import Tree
from longrein.export.packed_history import PackedHistory
from longrein.networks.memory import RecurrentMemory
from longrein.networks.normalizer import Normalizer

_WIDEST_RANGE = 1000  # Wider bounds say nothing of where the values lie, and often stand for none at all.


class Examples(NamedTuple):
    inputs: dict[str, Tensor]  # the exported model's inputs, by name
    outputs: dict[str, np.ndarray]
    layout: Tree  # what `Deployed` takes, with the index of the model's input at each leaf


def examples_for(policy: SavedPolicy, count: int) -> Examples:
    """Make a batch of `count` examples. The policy first plays a few steps, so that its memory is not blank."""
    spaces, rng, player = policy.inputs, np.random.default_rng(0), policy.player(count)
    history, stack = policy.history, None
    for _ in range(3):
        before, earlier, observation = player.carry, stack, _observations(policy, rng, count)
        stack = observation
        if policy.seat:
            observation = policy.seat.own(observation)
            stack = policy.seat.extended(observation)
        if history:
            observation = history.newest(observation)
            stack = stack if earlier is None else history.pushed(earlier, observation)
        chosen = player.act(stack)
        player.record(chosen, rng.normal(size=count))
    parts = tree.leaves(spaces.nested.nest(chosen) if spaces.nested else chosen)
    outputs = dict(zip(_unique(tree.names(spaces.action_layout, "chosen_action")), parts, strict=True))
    inputs = {"observation": policy.context.tensors(observation)}
    if isinstance(player.actor.memory, RecurrentMemory):
        inputs |= {"state": before, "reward": before[:, -2]} if player.actor.memory.reads_rewards else {"state": before}
        outputs["next_state"] = player.carry.numpy()
        outputs["next_state"][:, -2] = 0  # The reward comes with the next call.
    elif before is not None:
        inputs = player.inputs | {"action": player.actor.for_the_env(player.inputs["action"])[1]}
    if history:
        packing = PackedHistory(history, spaces)
        inputs["history"], after = (packing.packed(policy.context.tensors(each)) for each in (earlier, stack))
        outputs["next_history"] = after.numpy()
    names = {name: name for name in inputs} | {
        "observation": _observation_names(policy.single_inputs if policy.seat else spaces)
    }
    named: dict[str, Tensor] = {}
    tree.apply(named.setdefault, names, inputs)  # A mask that is part of the observation is one input, not two.
    return Examples(named, outputs, tree.apply(list(named).index, names))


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
    spaces, parts = policy.inputs, iter(policy.network.encoder.parts)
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
