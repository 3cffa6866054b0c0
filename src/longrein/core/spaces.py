"""What an env shows and accepts."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from longrein.core import tree
from longrein.core.actions import ContinuousActions, DiscreteActions, choices
from longrein.core.tree import Tree
from longrein.errors import ConfigError

_LEAVES = (Box, Discrete, MultiDiscrete, MultiBinary)


class Spaces:
    """An env's observation and action spaces. `frame_stack` is how many frames an observation stacks."""

    def __init__(self, observation: gymnasium.Space, action: gymnasium.Space, frame_stack: int = 1) -> None:
        self.observation, self.action, self.frame_stack = observation, action, frame_stack
        self.layout: Tree = _layout(observation)  # a tree of leaf spaces
        for role, space in [
            *(("observation", leaf) for leaf in tree.leaves(self.layout)),
            ("action", action),
        ]:
            if not isinstance(space, _LEAVES):
                raise ConfigError(
                    f"The env's {role}s use a {type(space).__name__} space, which is not supported. "
                    "Convert or drop it with a wrapper in env.wrappers."
                )
        self.actions: Any = ContinuousActions(action) if isinstance(action, Box) else DiscreteActions(action)  # type: ignore[arg-type]

    @classmethod
    def of(cls, env: gymnasium.Env) -> "Spaces":
        stack = env.get_wrapper_attr("stack_size") if env.has_wrapper_attr("stack_size") else 1
        return cls(env.observation_space, env.action_space, stack)

    def new_observations(self, count: int) -> Tree:
        return tree.apply(lambda leaf: np.zeros((count, *leaf.shape), leaf.dtype), self.layout)

    def describe(self) -> dict[str, Any]:
        """Plain data from which `from_description` rebuilds these spaces."""
        observation, action = _describe(self.observation), _describe(self.action)
        return {"observation": observation, "action": action, "frame_stack": self.frame_stack}

    @classmethod
    def from_description(cls, data: dict[str, Any]) -> "Spaces":
        return cls(_rebuild(data["observation"]), _rebuild(data["action"]), data["frame_stack"])


def same_space(first: Any, second: Any, bounds: bool) -> bool:
    """For trees of spaces. Floats of different widths count as the same."""
    if isinstance(first, (dict, tuple)) or isinstance(second, (dict, tuple)):
        keys = [
            sorted(part) if isinstance(part, dict) else type(part) is tuple and len(part) for part in (first, second)
        ]
        return keys[0] == keys[1] and all(tree.leaves(tree.apply(lambda a, b: same_space(a, b, bounds), first, second)))
    if type(first) is not type(second) or first.shape != second.shape:
        return False
    if not isinstance(first, Box):
        return all(map(np.array_equal, choices(first), choices(second)))
    alike = first.dtype == second.dtype or first.dtype.kind == second.dtype.kind == "f"
    return alike and (not bounds or (np.allclose(first.low, second.low) and np.allclose(first.high, second.high)))


def is_image(space: gymnasium.Space) -> bool:
    """A Box of three or four dimensions with sides of at least 5, or a grey uint8 frame of at least 16."""
    if not isinstance(space, Box):
        return False
    if len(space.shape) == 2:
        return space.dtype == np.uint8 and min(space.shape) >= 16
    return len(space.shape) in (3, 4) and min(space.shape[axis] for axis in image_axes(space.shape)[-2:]) >= 5


def image_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """An image's axes in the order: stacked frames and channels, height, width."""
    if len(shape) == 4:
        return (0, *(axis + 1 for axis in image_axes(shape[1:])))
    if len(shape) == 2:
        return (0, 1)
    first, middle, last = shape
    channels_last = first == middle or (middle != last and last < first)
    return (2, 0, 1) if channels_last else (0, 1, 2)


def _layout(space: gymnasium.Space) -> Tree:
    if isinstance(space, Dict):
        return {key: _layout(part) for key, part in space.items()}
    if isinstance(space, Tuple):
        return tuple(_layout(part) for part in space)
    return space


def _describe(space: gymnasium.Space) -> tuple[Any, ...]:
    match space:
        case Dict():
            return ("Dict", [(key, _describe(part)) for key, part in space.items()])
        case Tuple():
            return ("Tuple", [_describe(part) for part in space])
        case Box():
            return ("Box", space.low, space.high)
        case Discrete():
            return ("Discrete", int(space.n), int(space.start), str(space.dtype))
        case MultiDiscrete():
            return ("MultiDiscrete", space.nvec, space.start)
    return ("MultiBinary", space.shape)


def _rebuild(data: tuple[Any, ...]) -> gymnasium.Space:
    match data:
        case ("Dict", items):
            return Dict([(key, _rebuild(part)) for key, part in items])
        case ("Tuple", parts):
            return Tuple([_rebuild(part) for part in parts])
        case ("Box", low, high):
            return Box(low, high, low.shape, low.dtype)
        case ("Discrete", count, start, dtype):
            return Discrete(count, start=start, dtype=dtype)
        case ("MultiDiscrete", counts, start):
            return MultiDiscrete(counts, counts.dtype, start=start)
    return MultiBinary(data[1])
