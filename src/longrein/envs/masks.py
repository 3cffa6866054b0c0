"""Reading and checking action masks, which an env gives in its info, in its observation or through a method."""

import copy
import inspect
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Tuple, flatdim, flatten
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from longrein.core import tree
from longrein.core.actions import sorted_by_key
from longrein.core.arrays import to_numpy
from longrein.core.spaces import MASK, OWN, Spaces
from longrein.core.tree import Tree
from longrein.envs.checking import call_reset, call_step
from longrein.errors import EnvError

_WRAPPERS = (gymnasium.Wrapper, gymnasium.vector.VectorWrapper)
_TRIED_ACTIONS = 64
WAYS = "in info['action_mask'], from a method action_masks(), or as the observation's 'action_mask'"


class Method(NamedTuple):
    """The outermost `action_masks` method of an env and its wrappers."""

    call: Callable[[], Any]
    overrules: bool  # whether it takes precedence over any mask in the observation or the info
    gives_way: bool = False  # whether such a mask takes precedence, since a wrapper further out changes the actions


def offered(observation: Any, info: Any, method: Method | None = None) -> list[Any]:
    """Return the masks that apply now, as the env gives them. A legal action must be allowed by all of them."""
    if method and method.overrules:
        return [method.call()]
    holders = [each for each in (observation, info) if isinstance(each, dict)]
    given = [holder[MASK] for holder in holders if holder.get(MASK) is not None]
    return [*given, method.call()] if method and not (given and method.gives_way) else given


def method_of(env: Any) -> Method | None:
    """Find the outermost `action_masks` method. A wrapper's method overrules the masks from inside it, unless a user's
    wrapper further out may edit those."""
    is_outermost, gives_way = True, False
    while not (call := _own_method(env)):
        if not isinstance(env, _WRAPPERS):
            return _method_of_members(env)
        is_outermost &= type(env).__module__.startswith("gymnasium.")
        outer, inner = (getattr(layer, "action_space", None) for layer in (env, env.env))
        gives_way |= outer != inner or (isinstance(env, gymnasium.ActionWrapper) and not _is_passive(env))
        env = env.env
    return Method(call, is_outermost and not gives_way and isinstance(env, _WRAPPERS), gives_way)


def combined(given: Sequence[Any], spaces: Spaces, ended: np.ndarray) -> np.ndarray:
    """Return the actions that all the given masks allow, as `[envs, mask_size]`."""
    legal = [_checked_batch(mask, spaces, ended) for mask in given]
    if len(legal) == 1:
        return legal[0]
    return checked(np.logical_and.reduce(legal) if legal else None, spaces.actions, ended)


def checked(mask: Any, actions: Any, ended: np.ndarray) -> np.ndarray:
    """Validate a mask, given as one array or one per part of the action, and return it as `[envs, mask_size]`.

    An episode's last observation may have no legal action, and then all count as legal.
    """
    if mask is None:
        if ended.all():
            return np.ones((len(ended), actions.mask_size), bool)
        raise EnvError(f"env.action_mask=true, but the env gave no mask {WAYS}")
    legal = _flat(mask, len(ended))
    if legal.shape[1] != actions.mask_size or (legal.dtype != bool and not np.isin(legal, (0, 1)).all()):
        raise EnvError(
            f"The env's action mask must hold a 0 or a 1 for each of {actions.mask_size} actions, but is {mask!r:.60}"
        )
    legal = legal.astype(bool)
    stuck = ~np.logical_or.reduceat(legal, actions.first_columns, 1)  # [envs, parts of the action]
    if stuck.any():
        if stuck[~ended].any():
            raise EnvError("The env's action mask allows no action, although the episode has not ended")
        legal |= np.repeat(stuck, np.diff([*actions.first_columns, actions.mask_size]), 1)
    return legal


class Masked(gymnasium.Wrapper):
    """Returns each observation as a dict of the env's observation and its action mask."""

    shows_its_mask = True

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._spaces, self._method = Spaces.of(env).showing(env.observation_space, masked=True), method_of(env)
        self.observation_space = self._spaces.observation
        _require_the_masks_order(env)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = call_reset(self.env.reset, **arguments)
        return self._with_mask(observation, info, False), info

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = call_step(self.env.step, action)
        return self._with_mask(observation, info, bool(terminated or truncated)), reward, terminated, truncated, info

    def _with_mask(self, observation: Any, info: dict[str, Any], ended: bool) -> dict[str, Any]:
        legal = combined(offered(observation, info, self._method), self._spaces, np.array([ended]))
        return {OWN: observation, MASK: legal[0]}


def _own_method(layer: Any) -> Any:
    """Return the layer's `action_masks` method, ignoring one that `__getattr__` would fetch from an inner layer."""
    is_own = inspect.getattr_static(layer, "action_masks", None) is not None
    return layer.action_masks if is_own and callable(layer.action_masks) else None


def _method_of_members(env: Any) -> Method | None:
    """Return a method that collects the masks of the plain envs inside one of Gymnasium's vector envs."""
    if not isinstance(env, (SyncVectorEnv, AsyncVectorEnv)) or not all(env.call("has_wrapper_attr", "action_masks")):
        return None
    with closing(env.env_fns[0]()) if isinstance(env, AsyncVectorEnv) else nullcontext(env.envs[0]) as member:
        method = method_of(member)
    return method and method._replace(call=lambda: np.fromiter(env.call("action_masks"), object))


def _checked_batch(mask: Any, spaces: Spaces, ended: np.ndarray) -> np.ndarray:
    if getattr(mask, "dtype", None) == np.dtype(object):  # Gymnasium keeps each env's list or tuple as one object.
        return np.concatenate([_checked_batch(each, spaces, ended[row, None]) for row, each in enumerate(mask)])
    if spaces.nested:
        _require_one_order(mask, spaces.action_layout)
    return checked(mask, spaces.actions, ended)


def _flat(mask: Any, count: int) -> np.ndarray:
    if isinstance(mask, dict):
        mask = tuple(mask[key] for key in sorted(mask) if mask[key] is not None)
    if isinstance(mask, (tuple, list)) and any(not np.isscalar(part) for part in mask):
        return np.concatenate([_flat(part, count) for part in mask if part is not None], 1)
    array = np.asarray(to_numpy(mask))
    return array.reshape(count, -1) if array.size % count == 0 else array.reshape(1, -1)


def _require_the_masks_order(env: Any) -> None:
    """Refuse a wrapper that reorders the actions but not the mask, which would then forbid the wrong ones."""
    while isinstance(env, gymnasium.Wrapper) and not _own_method(env):
        if _is_passive(env) and _reorders(env):
            raise EnvError(
                f"The wrapper {type(env).__name__} changes the actions, but not the env's action mask. Give it a "
                "method action_masks() for its own actions"
            )
        if not (_is_passive(env) or type(env).__module__.startswith("gymnasium.")):
            return  # It may give a mask of its own in the info or the observation.
        env = env.env


def _require_one_order(mask: Any, layout: Tree) -> None:
    """Refuse a flat mask for a Dict action with unsorted keys. Some libraries flatten in sorted order, others not."""
    if isinstance(mask, dict) and isinstance(layout, dict):
        for key in mask.keys() & layout.keys():
            _require_one_order(mask[key], layout[key])
    elif isinstance(mask, (tuple, list)) and isinstance(layout, tuple) and len(mask) == len(layout):
        for part, inner in zip(mask, layout, strict=True):
            _require_one_order(part, inner)
    elif mask is not None and (keys := _discrete_parts(layout)) != _discrete_parts(sorted_by_key(layout)):
        raise EnvError(
            f"The env's action mask is flat, and could follow the order of its Dict ({', '.join(keys)}) or that of the "
            "sorted keys. Give the mask as a dict with the same keys, or put the Dict's keys in alphabetical order"
        )


def _discrete_parts(layout: Tree) -> list[str]:
    leaves = zip(tree.names(layout), tree.leaves(layout), strict=True)
    return [name for name, leaf in leaves if not isinstance(leaf, Box)]


def _is_passive(wrapper: Any) -> bool:
    """Return whether a wrapper uses the `step` of `ActionWrapper`, and so changes only the actions."""
    return type(wrapper).step is gymnasium.ActionWrapper.step


def _reorders(wrapper: Any) -> bool:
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
        if not np.array_equal(_chosen(outer, action), _chosen(inner, passed_on)):
            return True
    return False


def _chosen(space: Any, action: Any) -> np.ndarray:
    """Return the discrete parts of an action, flattened like a mask. Continuous parts may be rescaled freely."""
    if isinstance(space, (Dict, Tuple)):
        keys: Any = space.keys() if isinstance(space, Dict) else range(len(space))
        return np.concatenate([_chosen(space[key], action[key]) for key in keys])
    return np.zeros(0) if isinstance(space, Box) else np.asarray(flatten(space, action))
