"""Locating and rebuilding arrays and tensors that share memory, as a view does with its base."""

from typing import Any

import numpy as np
import torch


def block(value: np.ndarray | torch.Tensor) -> tuple[int, int]:
    """Return the address and size of the block of memory that `value` lies in."""
    whole = _whole(value)
    if isinstance(whole, np.ndarray) and not isinstance(whole.base, torch.Tensor):
        return whole.ctypes.data, whole.nbytes
    storage = (whole.base if isinstance(whole, np.ndarray) else whole).untyped_storage()  # type: ignore[union-attr]
    return storage.data_ptr(), storage.nbytes()


def position(value: np.ndarray | torch.Tensor) -> tuple[int, tuple[int, ...]]:
    """Return the offset and strides of `value` within its block."""
    if isinstance(value, torch.Tensor):
        return int(value.storage_offset()), value.stride()
    return value.ctypes.data - _whole(value).ctypes.data, value.strides


def blank(size: int, like: np.ndarray | torch.Tensor) -> np.ndarray | torch.Tensor:
    return np.zeros(size, np.uint8) if isinstance(like, np.ndarray) else like.new_zeros(size, dtype=torch.uint8)


def view(sharer: Any, offset: int, strides: tuple[int, ...], values: Any) -> Any:
    """Return a view into the block of `sharer` at this offset and these strides, filled with `values`."""
    if isinstance(values, np.ndarray):
        result = np.ndarray(values.shape, values.dtype, _whole(sharer).data, offset, strides)
    else:
        result = sharer.new_empty(0, dtype=values.dtype).set_(sharer.untyped_storage(), offset, values.shape, strides)
    return fill(result, values)


def fill(into: Any, values: Any) -> Any:
    if isinstance(into, np.ndarray):
        if into.flags.writeable:
            into[...] = values
    elif not torch.equal(into, values.to(into.device)):  # An expanded tensor cannot be written to.
        into.detach().copy_(values)
    return into


def _whole(value: Any) -> Any:
    while isinstance(value, np.ndarray) and isinstance(value.base, np.ndarray):
        value = value.base
    return value
