"""From any observation to one flat vector of features."""

import math

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, MultiBinary
from torch import Tensor, nn

from longrein.core import tree
from longrein.core.actions import choices
from longrein.core.spaces import Spaces, image_axes, is_image
from longrein.core.tree import Tree
from longrein.networks.normalizer import Normalizer


class Encoder(nn.Module):
    """Maps `[B, ...]` observations to `[B, size]`. Only images give it weights."""

    def __init__(self, spaces: Spaces, normalize: bool = False) -> None:
        super().__init__()
        parts = [_part(leaf, normalize) for leaf in tree.leaves(spaces.layout)]
        self.parts = nn.ModuleList(parts)
        self.size: int = sum(part.size for part in parts)
        self._parts = tuple(parts)
        self._normalizers = {
            index: part.normalizer
            for index, part in enumerate(parts)
            if isinstance(part, _Vector) and part.normalizer is not None
        }

    def forward(self, observation: Tree) -> Tensor:
        if isinstance(observation, Tensor):
            return self._parts[0].forward(observation)
        leaves = tree.leaves(observation)
        return torch.cat([part(leaf) for part, leaf in zip(self._parts, leaves, strict=True)], -1)

    def windows(self, observation: Tree) -> Tensor:
        """From `[B, T, ...]` to `[B, T, size]`."""
        shape = tree.leaves(observation)[0].shape[:2]
        return self(flatten(observation)).unflatten(0, shape)

    def accumulate(self, observation: Tree) -> None:
        """Count NumPy observations towards the normalisation."""
        for index, normalizer in self._normalizers.items():
            normalizer.accumulate(tree.leaves(observation)[index])

    def publish(self) -> None:
        """Put the accumulated normalisation into effect."""
        for normalizer in self._normalizers.values():
            normalizer.publish()


def flatten(windows: Tree) -> Tree:
    """From `[B, T, ...]` to `[B * T, ...]`."""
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


class _Vector(nn.Module):
    def __init__(self, space: gymnasium.Space, normalize: bool) -> None:
        super().__init__()
        self.size = math.prod(space.shape or ())
        self.normalizer = Normalizer(self.size) if normalize and isinstance(space, Box) else None
        self._scale = _byte_scale(space)

    def forward(self, x: Tensor) -> Tensor:
        x = x.float() if x.ndim == 2 else x.reshape(-1, self.size).float()
        if self.normalizer is not None:
            return self.normalizer.forward(x)
        return x if self._scale == 1 else x * self._scale


class _Image(nn.Module):
    """DQN's convolutions (Mnih et al., 2015) for frames of 36 pixels or more, else two small ones."""

    def __init__(self, space: Box) -> None:
        super().__init__()
        self._axes = (0, *(axis + 1 for axis in image_axes(space.shape)))
        *planes, height, width = (space.shape[axis] for axis in image_axes(space.shape))
        self._shape = (math.prod(planes), height, width)
        self._scale = _byte_scale(space)
        if min(height, width) >= 36:
            plan, self.size = [(32, 8, 4), (64, 4, 2), (64, 3, 1)], 512
        else:
            plan, self.size = [(16, 3, 2 if min(height, width) > 16 else 1), (32, 3, 1)], 128
        layers: list[nn.Module] = []
        channels = self._shape[0]
        for filters, kernel, stride in plan:
            layers += [nn.Conv2d(channels, filters, kernel, stride), nn.ReLU()]
            channels, height, width = filters, (height - kernel) // stride + 1, (width - kernel) // stride + 1
        layers += [nn.Flatten(), nn.Linear(channels * height * width, self.size), nn.ReLU()]
        self.layers = nn.Sequential(*layers)
        for layer in layers:
            if isinstance(layer, (nn.Conv2d, nn.Linear)):
                nn.init.orthogonal_(layer.weight, math.sqrt(2))
                nn.init.zeros_(layer.get_parameter("bias"))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x.permute(self._axes).reshape(-1, *self._shape).float() * self._scale)


def _part(space: gymnasium.Space, normalize: bool) -> _Image | _Vector | OneHot:
    if isinstance(space, Box) and is_image(space):
        return _Image(space)
    if isinstance(space, (Box, MultiBinary)):
        return _Vector(space, normalize)
    return OneHot(*choices(space))


def _byte_scale(space: gymnasium.Space) -> float:
    """Bytes are brought into [0, 1]."""
    return 1 / max(int(space.high.max()), 1) if isinstance(space, Box) and space.dtype == np.uint8 else 1
