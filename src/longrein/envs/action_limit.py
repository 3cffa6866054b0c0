"""Narrower bounds for continuous actions."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Tuple

from longrein.errors import ConfigError


def limit_actions(env: Any, limit: float) -> Any:
    """Narrow the declared bounds of a plain or batched env's continuous actions to plus and minus `limit`."""
    if hasattr(env, "single_action_space"):
        env.single_action_space = _narrowed(env.single_action_space, limit)
        return env
    wrapped: Any = gymnasium.Wrapper(env)
    wrapped.action_space = _narrowed(env.action_space, limit)
    return wrapped


def with_action_limit(wrappers: Sequence[Any], limit: float | str | None) -> Sequence[Any]:
    """Return an env's wrappers, followed by the one that applies `env.action_limit` if that is a number."""
    if limit in (None, "bounds"):
        return wrappers
    return [*wrappers, {"_target_": f"{__name__}.limit_actions", "limit": limit}]


def _narrowed(space: Any, limit: float) -> gymnasium.Space:
    if isinstance(space, Dict):
        return Dict([(key, _narrowed(part, limit)) for key, part in space.items()])
    if isinstance(space, Tuple):
        return Tuple([_narrowed(part, limit) for part in space])
    if not isinstance(space, Box):
        return space
    low, high = np.maximum(space.low, -limit), np.minimum(space.high, limit)
    if (low > high).any():
        raise ConfigError(f"env.action_limit={limit:g} leaves no action of {space}. Raise it.")
    dtype: Any = space.dtype
    return Box(low.astype(dtype), high.astype(dtype), dtype=dtype)
