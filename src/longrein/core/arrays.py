"""Operations that work alike on NumPy arrays and on tensors. Each result is of the kind of its first argument."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch

Array: TypeAlias = Any  # a NumPy array or a tensor


def concatenate(parts: Sequence[Array], axis: int = 0) -> Array:
    return np.concatenate(parts, axis) if isinstance(parts[0], np.ndarray) else torch.cat([*parts], axis)


def zeros(like: Array, shape: tuple[int, ...]) -> Array:
    return np.zeros(shape, like.dtype) if isinstance(like, np.ndarray) else like.new_zeros(shape)


def clip(values: Array, low: Array, high: Array) -> Array:
    if isinstance(values, np.ndarray):
        return np.minimum(np.maximum(values, low), high)  # This takes half as long as `np.clip`.
    return values.maximum(low).minimum(high)


def cast(values: Array, dtype: np.dtype, copy: bool = False) -> Array:
    """Convert to a NumPy dtype or to PyTorch's of that name. Floats that become whole numbers are rounded."""
    if isinstance(values, (np.ndarray, np.generic)):
        return (np.rint(values) if values.dtype.kind == "f" != dtype.kind else values).astype(dtype, copy=copy)
    target = getattr(torch, dtype.name)
    rounded = values.round() if values.is_floating_point() and not target.is_floating_point else values
    return rounded.to(target, copy=copy)
