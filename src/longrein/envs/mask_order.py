"""Checks that an action mask lists the discrete actions in the same order as the agent does."""

import copy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import flatdim, flatten

from longrein.core import tree
from longrein.core.nested_actions import sorted_by_key
from longrein.core.tree import Tree
from longrein.errors import EnvError

_TRIED_ACTIONS = 64


def require_one_order(mask: Any, layout: Tree) -> None:
    """Refuse a flat mask for a Dict action with unsorted keys. Some libraries flatten in sorted order, others not."""
    if isinstance(mask, dict) and isinstance(layout, dict):
        for key in mask.keys() & layout.keys():
            require_one_order(mask[key], layout[key])
    elif isinstance(mask, (tuple, list)) and isinstance(layout, tuple) and len(mask) == len(layout):
        for part, inner in zip(mask, layout, strict=True):
            require_one_order(part, inner)
    elif mask is not None and (keys := _discrete_parts(layout)) != _discrete_parts(sorted_by_key(layout)):
        raise EnvError(
            f"The env's action mask is flat, and could follow the order of its Dict ({', '.join(keys)}) or that of the "
            "sorted keys. Give the mask as a dict with the same keys, or put the Dict's keys in alphabetical order"
        )


def _discrete_parts(layout: Tree) -> list[str]:
    leaves = zip(tree.names(layout), tree.leaves(layout), strict=True)
    return [name for name, leaf in leaves if not isinstance(leaf, gymnasium.spaces.Box)]


def is_passive(wrapper: Any) -> bool:
    """Return whether a wrapper uses the `step` of `ActionWrapper`, and so changes only the actions."""
    return type(wrapper).step is gymnasium.ActionWrapper.step


def reorders(wrapper: Any) -> bool:
    """Return whether a wrapper maps discrete actions to other ones. A change in their number shows in the mask size."""
    outer, inner = copy.deepcopy(wrapper.action_space), wrapper.env.action_space
    if not (outer.is_np_flattenable and inner.is_np_flattenable) or flatdim(outer) != flatdim(inner):
        return False
    outer.seed(0)
    for action in (outer.sample() for _ in range(_TRIED_ACTIONS)):
        try:
            passed_on = wrapper.action(action)
        except (AttributeError, TypeError):  # It reads what a reset sets, so the order depends on the state.
            return True
        before, after = (_chosen(*pair) for pair in ((outer, action), (inner, passed_on)))
        if not np.array_equal(before, after):
            return True
    return False


def _chosen(space: Any, action: Any) -> np.ndarray:
    """Return the discrete parts of an action, flattened like a mask. Continuous parts may be rescaled freely."""
    if isinstance(space, (gymnasium.spaces.Dict, gymnasium.spaces.Tuple)):
        keys: Any = space.keys() if isinstance(space, gymnasium.spaces.Dict) else range(len(space))
        return np.concatenate([_chosen(space[key], action[key]) for key in keys])
    return np.zeros(0) if isinstance(space, gymnasium.spaces.Box) else np.asarray(flatten(space, action))
