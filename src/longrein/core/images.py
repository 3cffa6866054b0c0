"""Which parts of an observation are images, and how to read them."""

from typing import Literal, NamedTuple, TypeAlias

import gymnasium
import numpy as np
from gymnasium.spaces import Box

# `by_shape` treats every Box with an image's shape as an image, and scales only those of bytes.
ImageRule: TypeAlias = Literal["auto", "channels_first", "channels_last", "none", "by_shape"]

LARGE = 36  # Frames with sides of at least this many pixels get DQN's convolutions, and a lower default learning rate.
_HUGE = 1e30


class Reading(NamedTuple):
    axes: tuple[int, ...]  # in the order: stacked frames and channels, height, width
    scale: float  # brings the values into [-1, 1], as far as the bounds tell
    may_whiten: bool  # whether `normalize_observations` standardises its pixels


def reading(space: gymnasium.Space, rule: ImageRule) -> Reading | None:
    """Say how to read a space as an image, or return None if it is not one.

    An image has sides of at least 5 and three or four dimensions, or is a grey frame of bytes with sides of at least
    16. A Box without bounds must also have sides of at least 16.
    """
    if not isinstance(space, Box) or len(space.shape) not in (2, 3, 4) or rule == "none":
        return None
    axes = _axes(space.shape, rule)
    side, is_bytes = min(space.shape[axis] for axis in axes[-2:]), space.dtype == np.uint8
    largest = max(abs(float(space.low.min())), abs(float(space.high.max())))
    told = rule in ("channels_first", "channels_last")
    if len(axes) == 2:
        fits = (is_bytes or told) and side >= 16
    else:
        fits = side >= (16 if rule == "auto" and largest > _HUGE else 5)
    if not fits:
        return None
    scaled = is_bytes or (rule != "by_shape" and largest < _HUGE)
    may_whiten = space.dtype not in (np.uint8, bool) and rule != "by_shape"
    return Reading(axes, 1 / max(largest, 1) if scaled else 1, may_whiten)


def _axes(shape: tuple[int, ...], rule: ImageRule) -> tuple[int, ...]:
    if len(shape) == 4:
        return (0, *(axis + 1 for axis in _axes(shape[1:], rule)))
    if len(shape) == 2:
        return (0, 1)
    first, middle, last = shape
    guess = first == middle or (middle != last and last < first)
    return (2, 0, 1) if {"channels_first": False, "channels_last": True}.get(rule, guess) else (0, 1, 2)
