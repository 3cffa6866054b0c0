"""Shuffled minibatches of equal shape."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from longrein.core.component import Component


def minibatches(owner: Component, mask: Tensor, size: int, epochs: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Each real step of a flattened batch, once per epoch, as row numbers and shares that sum to 1.

    When `size` does not divide the steps, the last minibatch is padded with rows whose share is 0.
    """
    rows = np.flatnonzero(mask.cpu().numpy())
    size = min(size, mask.numel())
    count = -(-len(rows) // size)
    real = (np.arange(count * size) < len(rows)).reshape(count, size)
    shares = owner.context.tensors((real / real.sum(1, keepdims=True)).astype(np.float32))
    for _ in range(epochs):
        order = np.resize(owner.rng.permutation(rows), (count, size))
        yield from zip(owner.context.tensors(order), shares, strict=True)
