"""From any observation to one flat vector of features."""

import math
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, MultiBinary, Tuple
from torch import Tensor, nn

from longrein.compiler.layers import Module
from longrein.core import tree
from longrein.core.actions import choices
from longrein.core.experience import for_tensors
from longrein.core.moments import RunningMoments
from longrein.core.spaces import ACHIEVED, DESIRED, MASK, OWN, Spaces
from longrein.core.tree import Tree
from longrein.core.views import parts_of
from longrein.errors import ConfigError
from longrein.networks.images import Convolutions, Impala, Pixels
from longrein.networks.modes import WhileLearning
from longrein.networks.normalizer import Normalizer

_ILLEGAL = -1e30  # Minus infinity would make a NaN of the entropy.


class Encoder(Module):
    """Maps `[B, ...]` observations of any space to `[B, size]` floats.

    A Box is flattened, a discrete space becomes one-hot, an image goes through convolutions, and the parts of a Dict or
    a Tuple are set side by side. Only images give it weights. With `normalize`, a Box is standardised by the statistics
    from `accumulate`, once they are published.

    Of a Dict observation it reads only the keys that its spaces have.

    `kind` is what `network.encoder` names: `auto`, `flat`, `cnn`, `impala`, or a function from a space to a module.

    Attributes:
        size: The number of features.
    """

    parts: nn.ModuleList
    _keys: tuple[str, ...] = ()  # of a Dict observation
    _desired_goal: int | None = None  # the index of the desired goal's part, if hindsight relabels goals

    def __init__(
        self,
        spaces: Spaces,
        normalize: bool = False,
        kind: str | Callable[[gymnasium.Space], nn.Module] = "auto",
        whiten_images: bool | None = None,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        name = kind if isinstance(kind, str) else "own"
        self._masked, plain = spaces.masked, spaces.plain
        self._keys = tuple(parts_of(spaces))
        self._leaf_names = tree.names(plain.layout)
        parts = [_part(spaces, leaf, normalize, name, whiten_images, layer_norm) for leaf in tree.leaves(plain.layout)]
        self.parts = nn.ModuleList(parts)
        layers = [(index, layer) for index, part in enumerate(parts) for layer in part.modules()]
        self._normalizers = {index: layer for index, layer in layers if isinstance(layer, Normalizer)}
        self.own = None if isinstance(kind, str) else WhileLearning(kind(_as_given(spaces, plain.observation)))
        if self.own is None:
            self.size: int = sum(part.size for part in parts)
        else:
            self.size = width_of(self.encode, tree.apply(torch.from_numpy, _examples(spaces)), "network.encoder")

    def forward(self, observation: Tree) -> Tensor:
        return self.encode(observation)

    def encode(self, observation: Tree) -> Tensor:
        if self._masked:
            observation = observation[OWN]
        if self._keys:
            observation = self._selected(observation)
        if self.own is not None:
            parts = iter(self.parts)
            return self.own(tree.apply(lambda leaf: next(parts)(leaf), observation))
        if isinstance(observation, Tensor):
            (part,) = self.parts
            return part(observation)
        leaves = tree.leaves(observation)
        return torch.cat([part(leaf) for part, leaf in zip(self.parts, leaves, strict=True)], -1)

    def restrict(self, scores: Tensor, observation: Tree) -> Tensor:
        """Put the logits or values of illegal actions far below any other. Discrete actions come first in `scores`."""
        if not self._masked:
            return scores
        legal = observation[MASK]
        choices, rest = scores[..., : legal.shape[-1]], scores[..., legal.shape[-1] :]
        return torch.cat([torch.where(legal, choices, _ILLEGAL), rest], -1)

    def windows(self, observation: Tree) -> Tensor:
        """Encode `[B, T, ...]` observations as `[B, T, size]`."""
        shape = tree.leaves(observation)[0].shape[:2]
        return self(flatten(observation)).unflatten(0, shape)

    @for_tensors
    def accumulate(self, observation: Tree) -> None:
        """Count a batch of observations towards the normalisation's statistics."""
        for index, normalizer in self._normalizers.items():
            own = observation[OWN] if self._masked else observation
            normalizer.accumulate(tree.leaves(self._selected(own) if self._keys else own)[index])
            if index == self._desired_goal:
                normalizer.accumulate(own[ACHIEVED])

    def statistics(self) -> dict[int, RunningMoments]:
        """The running moments of each normalised part, by its index among the leaves that the encoder reads."""
        return {index: each.moments for index, each in self._normalizers.items() if each.moments.count}

    def expect_relabelled_goals(self) -> None:
        """Also count achieved goals in the statistics of desired goals, since hindsight substitutes them."""
        if DESIRED in self._leaf_names:
            self._desired_goal = self._leaf_names.index(DESIRED)

    def has_published(self) -> bool:
        return all(normalizer.has_published for normalizer in self._normalizers.values())

    def publish(self) -> None:
        """Put the accumulated normalisation into effect."""
        for normalizer in self._normalizers.values():
            normalizer.publish()

    def _selected(self, observation: Tree) -> Tree:
        return {key: observation[key] for key in self._keys} if len(observation) > len(self._keys) else observation


def width_of(module: Callable[[Tree], Tensor], two_rows: Tree, what: str) -> int:
    """Return the number of features that a user's module gives, by calling it on a batch of two."""
    try:
        with torch.no_grad():
            shape = tuple(module(two_rows).shape)
    except Exception as error:
        shapes = tree.apply(lambda leaf: list(leaf.shape), two_rows)
        raise ConfigError(f"{what} fails on a batch of shape {shapes}: {type(error).__name__}: {error}") from error
    if len(shape) != 2 or shape[0] != 2:
        raise ConfigError(f"{what} must return [batch, features], but for a batch of 2 it returned {list(shape)}.")
    return shape[1]


def _examples(spaces: Spaces) -> Tree:
    def two_rows(space: gymnasium.Space) -> np.ndarray:
        return np.zeros((2, *(space.shape or ())), space.dtype) + getattr(space, "start", 0)

    return tree.apply(two_rows, spaces.layout)


def flatten(windows: Tree) -> Tree:
    """Merge the first two axes of each leaf, from `[B, T, ...]` to `[B * T, ...]`."""
    return tree.apply(lambda leaf: leaf.flatten(0, 1), windows)


class OneHot(nn.Module):
    """The entries of a discrete space, each one-hot, side by side."""

    offset: Tensor

    def __init__(self, counts: np.ndarray, start: np.ndarray | int = 0) -> None:
        super().__init__()
        self.size = int(counts.sum())
        offset = np.cumsum(counts) - counts.ravel() - np.ravel(start)
        self.register_buffer("offset", torch.from_numpy(offset), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        index = x.reshape(x.shape[0], -1).long() + self.offset
        return torch.zeros(x.shape[0], self.size, device=x.device).scatter(1, index, 1.0)


class _Vector(Module):
    normalizer: Normalizer | None

    def __init__(self, space: gymnasium.Space, normalize: bool) -> None:
        super().__init__()
        self.size = math.prod(space.shape or ())
        self.normalizer = Normalizer(self.size) if normalize and isinstance(space, Box) else None
        self.unit = _byte_scale(space)

    def forward(self, x: Tensor) -> Tensor:
        x = x if x.ndim == 2 else x.reshape(-1, self.size)
        if self.normalizer is not None:
            return self.normalizer(x)
        return x.float() if self.unit == 1 else x.float() * self.unit


class _Given(nn.Module):
    """Prepares a vector part for the user's own encoder: as floats, normalised if asked, and in its space's shape."""

    def __init__(self, space: gymnasium.Space, normalize: bool) -> None:
        super().__init__()
        self.vector, self._shape = _Vector(space, normalize), space.shape or ()

    def forward(self, x: Tensor) -> Tensor:
        return self.vector(x).reshape(-1, *self._shape)


def _part(spaces: Spaces, space: Any, normalize: bool, kind: str, whiten_images: bool | None, layer_norm: bool) -> Any:
    if kind != "flat" and (image := spaces.image(space)):
        whiten = normalize and image.may_whiten if whiten_images is None else whiten_images
        if kind == "own":
            return Pixels(space, image, whiten)
        return (Impala if kind == "impala" else Convolutions)(space, image, whiten, layer_norm)
    if isinstance(space, (Box, MultiBinary)):
        return (_Given if kind == "own" else _Vector)(space, normalize)
    return OneHot(*choices(space))


def _as_given(spaces: Spaces, space: Any) -> gymnasium.Space:
    if isinstance(space, Dict):
        return Dict([(key, _as_given(spaces, part)) for key, part in space.items()])
    if isinstance(space, Tuple):
        return Tuple([_as_given(spaces, part) for part in space])
    return Box(0, 1, Pixels(space, image).shape, np.float32) if (image := spaces.image(space)) else space


def _byte_scale(space: gymnasium.Space) -> float:
    """The factor that brings a Box of bytes into [0, 1], or 1 for any other space."""
    return 1 / max(int(space.high.max()), 1) if isinstance(space, Box) and space.dtype == np.uint8 else 1
