"""Reading rows of a ring as tensors."""

import numpy as np
import torch
from torch import Tensor

from longrein.core.component import Context


class RingReader:
    """Reads rows of a ring as tensors.

    With `resident`, the device keeps a copy of the ring. Each row then crosses to it once, however often it is sampled,
    and a batch is gathered there. The array on the host stays the one that is saved.
    """

    def __init__(self, context: Context, resident: bool) -> None:
        self._context, self._resident = context, resident
        self._copy: Tensor | None = None
        self._sent = 0

    def take(self, ring: np.ndarray, written: int, rows: np.ndarray) -> Tensor:
        """`ring[rows]`. `written` counts all rows ever written, the n-th of them to `n % len(ring)`."""
        if not self._resident:
            return self._context.tensors(ring.take(rows, 0))
        if self._copy is None or len(self._copy) != len(ring):
            self._copy, self._sent = None, 0  # The old copy goes before the new one comes.
            try:
                self._copy = torch.empty_like(torch.from_numpy(ring), device=self._context.device)
            except torch.OutOfMemoryError:  # Another run on this GPU was quicker.
                self._resident = False
                return self.take(ring, written, rows)
        position = max(self._sent, written - len(ring))
        while position < written:
            start = position % len(ring)
            part = slice(start, min(start + written - position, len(ring)))
            self._copy[part].copy_(torch.from_numpy(ring[part]), non_blocking=True)
            position += part.stop - start
        self._sent = written
        return self._copy[self._context.tensors(rows)]

    def forget(self) -> None:
        """Drop the device's copy, because the ring has been replaced."""
        self._copy = None


def fits_on_device(context: Context, size: float) -> bool:
    """Whether `size` bytes are at most a quarter of a GPU's free memory. Other runs may share it."""
    return context.device.type == "cuda" and size <= torch.cuda.mem_get_info(context.device)[0] / 4
