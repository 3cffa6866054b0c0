"""Operations that work alike on NumPy arrays and on tensors. A result is of the kind of the first argument."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch

Array: TypeAlias = Any  # a NumPy array or a tensor


def concatenate(parts: Sequence[Array], axis: int = 0) -> Array:
    return np.concatenate(parts, axis) if isinstance(parts[0], np.ndarray) else torch.cat([*parts], axis)


def copy(values: Array) -> Array:
    return values.clone(memory_format=torch.contiguous_format) if isinstance(values, torch.Tensor) else np.copy(values)


def take(values: Array, rows: Array) -> Array:
    """Return `values[rows]`, faster than indexing does."""
    if isinstance(values, np.ndarray):
        return values.take(rows, 0)
    return values.index_select(0, rows.reshape(-1)).unflatten(0, rows.shape)


def where(condition: Array, chosen: Array, other: Array) -> Array:
    return (np.where if isinstance(condition, np.ndarray) else torch.where)(condition, chosen, other)


def to_numpy(value: Any) -> Any:
    """Convert a tensor on any device to an array. Anything else is returned as it is."""
    return value.detach().cpu().numpy() if hasattr(value, "detach") else value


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
