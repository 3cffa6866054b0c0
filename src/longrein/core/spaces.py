"""An env's observation and action spaces."""

from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from longrein.core import tree
from longrein.core.actions import ContinuousActions, DiscreteActions, NestedActions, choices
from longrein.core.images import LARGE, ImageRule, Reading, reading
from longrein.core.tree import Tree
from longrein.errors import ConfigError

LEAVES = (Box, Discrete, MultiDiscrete, MultiBinary)
OWN, MASK = "observation", "action_mask"
ACHIEVED, DESIRED = "achieved_goal", "desired_goal"


class Stacking(NamedTuple):
    """What `env.history` has stacked: the number of observations, and the space and `frame_stack` of a single one."""

    length: int
    observation: gymnasium.Space
    frame_stack: int


class Spaces:
    """An env's observation and action spaces.

    Attributes:
        observation: The Gymnasium space of one observation. If the spaces are `masked`, it is a Dict of the env's own
            `observation` and the `action_mask`.
        action: The Gymnasium space of one action. A Dict or a Tuple is flattened, and `nested` converts.
        actions: The actions in agent form. `actions.kind` is their kind, and `actions.size` is the number of discrete
            actions or of continuous dimensions.
    """

    stacking: Stacking | None = None

    def __init__(
        self,
        observation: gymnasium.Space,
        action: gymnasium.Space,
        frame_stack: int = 1,
        images: ImageRule = "auto",
        masked: bool = False,
    ) -> None:
        self.observation, self.own_action, self.frame_stack = observation, action, frame_stack
        self.images, self.masked = images, masked
        self.layout: Tree = layout_of(observation)  # a tree of leaf spaces
        self.action_layout: Tree = layout_of(action)
        _require_supported("observation", self.layout)
        _require_supported("action", self.action_layout)
        self.nested = None if self.action_layout is action else NestedActions(self.action_layout)
        self.action: Any = self.nested.space if self.nested else action
        flat: Any = ContinuousActions if isinstance(action, Box) else DiscreteActions
        self.actions: Any = self.nested.actions if self.nested else flat(self.action)

    @classmethod
    def of(cls, env: gymnasium.Env) -> "Spaces":
        stack = env.get_wrapper_attr("stack_size") if env.has_wrapper_attr("stack_size") else 1
        return cls(env.observation_space, env.action_space, stack, masked=env.has_wrapper_attr("shows_its_mask"))

    def showing(self, observation: gymnasium.Space, masked: bool = False) -> "Spaces":
        """These spaces with another observation space, to which the action mask is added if `masked`."""
        is_the_same = observation is self.without_mask(self.observation)
        if masked:
            if not self.actions.mask_size:
                raise ConfigError("env.action_mask=true, but the env has no discrete actions. Leave it out.")
            observation = Dict([(OWN, observation), (MASK, Box(0, 1, (self.actions.mask_size,), np.bool_))])
        shown = Spaces(observation, self.own_action, self.frame_stack, self.images, masked)
        if self.stacking and is_the_same:
            shown.stacking = self.stacking
        return shown

    @property
    def plain(self) -> "Spaces":
        """These spaces without the action mask."""
        return self.showing(self.observation[OWN]) if self.masked else self  # type: ignore[index]

    def random_action(self, rng: np.random.Generator, observation: Tree) -> np.ndarray:
        """Draw a legal action for a batch of one observation, in the form that the env accepts."""
        return self.actions.to_env(self.actions.to_stored(self.actions.uniform(rng, 1, self.legal(observation))))

    def legal(self, observation: Tree) -> Any:
        return observation[MASK] if self.masked else None

    def without_mask(self, observation: Tree) -> Tree:
        return observation[OWN] if self.masked else observation

    def with_every_action_legal(self, observations: Tree) -> Tree:
        """Add a mask that allows everything to a batch of the env's own observations, if the spaces are masked."""
        legal = np.ones((len(tree.leaves(observations)[0]), self.actions.mask_size), bool)
        return {OWN: observations, MASK: legal} if self.masked else observations

    def image(self, leaf: gymnasium.Space) -> Reading | None:
        return reading(leaf, self.images)

    def action_boxes(self) -> list[Box]:
        """The continuous parts of the action space."""
        return [leaf for leaf in tree.leaves(self.action_layout) if isinstance(leaf, Box)]

    def has_large_images(self) -> bool:
        images = [(leaf, image) for leaf in tree.leaves(self.layout) if (image := self.image(leaf))]
        return any(min(leaf.shape[axis] for axis in image.axes[-2:]) >= LARGE for leaf, image in images)

    def new_observations(self, count: int) -> Tree:
        return tree.apply(lambda leaf: np.zeros((count, *leaf.shape), leaf.dtype), self.layout)

    def for_envs(self, actions: np.ndarray) -> list[Any]:
        """Split a batch of actions into what each env expects: NumPy integers for a Discrete space, else arrays."""
        if self.nested:
            rows = tree.apply(_rows, self.action_layout, self.nested.nest(actions))
            return [tree.take(rows, row) for row in range(len(actions))]
        return _rows(self.action, actions)

    def describe(self) -> dict[str, Any]:
        """Plain data from which `from_description` rebuilds these spaces."""
        spaces = {"observation": _describe(self.observation), "action": _describe(self.own_action)}
        if self.stacking:
            length, single, frame_stack = self.stacking
            spaces["stacking"] = length, _describe(single), frame_stack
        return spaces | {"frame_stack": self.frame_stack, "images": self.images, "masked": self.masked}

    @classmethod
    def from_description(cls, data: dict[str, Any]) -> "Spaces":
        observation, action = _rebuild(data["observation"]), _rebuild(data["action"])
        spaces = cls(observation, action, data["frame_stack"], data["images"], data["masked"])
        if "stacking" in data:
            length, single, frame_stack = data["stacking"]
            spaces.stacking = Stacking(length, _rebuild(single), frame_stack)
        return spaces


def _require_supported(role: str, layout: Tree) -> None:
    for space in tree.leaves(layout):
        if not isinstance(space, LEAVES):
            raise ConfigError(
                f"The env's {role}s use a {type(space).__name__} space, which is not supported. "
                "Convert or drop it with a wrapper in env.wrappers."
            )
    if not tree.leaves(layout) or any(0 in space.shape for space in tree.leaves(layout)):
        raise ConfigError(f"The env's {role} space is empty, or has an empty part: {layout}. Each needs an entry.")


def _rows(space: gymnasium.Space, actions: np.ndarray) -> list[Any]:
    return [*actions.flat] if isinstance(space, Discrete) else [actions[row, ...] for row in range(len(actions))]


def same_space(first: Any, second: Any, bounds: bool) -> bool:
    """Whether two trees of spaces are the same. Floats of different widths count as the same."""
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


def layout_of(space: gymnasium.Space) -> Tree:
    if isinstance(space, Dict):
        return {key: layout_of(part) for key, part in space.items()}
    if isinstance(space, Tuple):
        return tuple(layout_of(part) for part in space)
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
