"""Encoders of images."""

import math

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from longrein.core.images import LARGE, Reading
from longrein.networks.mlp import orthogonal
from longrein.networks.normalizer import Normalizer


class Pixels(nn.Module):
    """Converts frames to `[B, channels, height, width]` floats, scaled by their bounds.

    With `whiten`, each pixel is instead standardised, and clipped at 5 standard deviations.
    """

    def __init__(self, space: Box, reading: Reading, whiten: bool = False) -> None:
        super().__init__()
        self._axes = (0, *(axis + 1 for axis in reading.axes))
        *planes, height, width = (space.shape[axis] for axis in reading.axes)
        self.shape = (math.prod(planes), height, width)
        self._scale = reading.scale
        self.normalizer = Normalizer(math.prod(space.shape)) if whiten else None

    def forward(self, x: Tensor) -> Tensor:
        if self.normalizer is not None:
            x = self.normalizer(x.flatten(1)).clamp(-5, 5).view(x.shape)
        x = x.permute(self._axes).reshape(-1, *self.shape).float()
        return x * self._scale if self.normalizer is None else x


class Convolutions(Pixels):
    """DQN's convolutions (Mnih et al., 2015) for frames of 36 pixels or more, and otherwise two small ones."""

    def __init__(self, space: Box, reading: Reading, whiten: bool, layer_norm: bool) -> None:
        super().__init__(space, reading, whiten)
        channels, height, width = self.shape
        if min(height, width) >= LARGE:
            plan, self.size = [(32, 8, 4), (64, 4, 2), (64, 3, 1)], 512
        else:
            plan, self.size = [(16, 3, 2 if min(height, width) > 16 else 1), (32, 3, 1)], 128
        layers: list[nn.Module] = []
        for filters, kernel, stride in plan:
            layers.append(nn.Conv2d(channels, filters, kernel, stride))
            channels, height, width = filters, (height - kernel) // stride + 1, (width - kernel) // stride + 1
            layers += _activation(layer_norm, channels, height, width)
        dense = nn.Linear(channels * height * width, self.size)
        self.layers = nn.Sequential(*layers, nn.Flatten(), dense, *_activation(layer_norm, self.size))
        self.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(super().forward(x))

    def reset_parameters(self) -> None:
        for layer in self.layers:
            if isinstance(layer, (nn.Conv2d, nn.Linear)):
                orthogonal(layer, math.sqrt(2))


class Impala(Pixels):
    """Three stages of a convolution, pooling and two residual blocks (Espeholt et al., 2018)."""

    size = 256

    def __init__(self, space: Box, reading: Reading, whiten: bool, layer_norm: bool) -> None:
        super().__init__(space, reading, whiten)
        channels, height, width = self.shape
        layers: list[nn.Module] = []
        for filters in (16, 32, 32):
            layers += [nn.Conv2d(channels, filters, 3, padding=1), nn.MaxPool2d(3, 2, 1)]
            layers += [_Block(filters), _Block(filters)]
            channels, height, width = filters, (height + 1) // 2, (width + 1) // 2
        dense = nn.Linear(channels * height * width, self.size)
        layers += _activation(layer_norm, channels, height, width)
        self.layers = nn.Sequential(*layers, nn.Flatten(), dense, *_activation(layer_norm, self.size))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(super().forward(x))


class _Block(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(torch.relu(self.first(torch.relu(x))))


def _activation(layer_norm: bool, *shape: int) -> list[nn.Module]:
    return [nn.LayerNorm(list(shape)), nn.ReLU()] if layer_norm else [nn.ReLU()]
