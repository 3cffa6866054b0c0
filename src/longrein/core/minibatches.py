"""Shuffled minibatches of equal shape."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from torch import Tensor

from longrein.core.component import Component, Context


def minibatches(
    owner: Component, mask: Tensor, size: int, epochs: int, span: int = 1
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield shuffled minibatches that cover each real step once per epoch, as indices and loss weights.

    Steps are shuffled in sequences of `span`. If `size` does not divide them, the last minibatch is padded with samples
    of weight 0. A minibatch's weights sum to 1, on average over the run's processes.
    """
    total, ranks = mask.numel(), owner.context.world
    real: np.ndarray = mask.cpu().numpy().ravel()
    if span == 1 and not total % size and not ranks.any(not real.all()):  # the usual case, which needs no padding
        share = owner.context.tensors(np.full(size, 1 / size, np.float32))
        for _ in range(epochs):
            for each in owner.context.tensors(owner.rng.permutation(total).reshape(-1, size)).unbind():
                yield each, share
        return
    real = np.pad(real, (0, -total % span)).reshape(-1, span)
    sequences, size = np.flatnonzero(real.any(1)), min(size // span, len(real))
    count = -(-max(ranks.gather(len(sequences))) // size)  # All ranks must take the same number of steps.
    unrepeated = (np.arange(count * size) < len(sequences)).reshape(count, size, 1)
    for _ in range(epochs):
        order = np.resize(owner.rng.permutation(sequences), (count, size))
        rows = np.minimum(order[..., None] * span + np.arange(span), total - 1).reshape(count, -1)
        counted = (real[order] & unrepeated).reshape(count, -1)
        shares = (counted / np.mean(ranks.gather(counted.sum(1, keepdims=True)), 0)).astype(np.float32)
        yield from zip(*owner.context.tensors((rows, shares)), strict=True)


def team_minibatches(owner: Component, mask: Tensor, size: int, epochs: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield minibatches that keep all agents of a step together, as `[steps, agents]` indices and loss weights.

    There must be no padding. `size` must divide the number of samples, and be a multiple of the number of agents.
    """
    agents, tensors = owner.context.agents, owner.context.tensors
    steps = np.arange(mask.numel()).reshape(-1, agents, mask.shape[1]).swapaxes(1, 2).reshape(-1, agents)
    share = tensors(np.full(size, 1 / size, np.float32))
    for _ in range(epochs):
        for rows in tensors(owner.rng.permutation(steps).reshape(-1, size // agents, agents)).unbind():
            yield rows, share


def batch_size_conflicts(options: Mapping[str, Any], context: Context) -> list[tuple[str, dict[str, Any]]]:
    """Return a conflict if the batch size is not a multiple of the length of the memory's sequences."""
    size, span = options["batch_size"], context.sequences.span if context.sequences else 1
    cause = f"batch_size counts steps, so it must be a multiple of network.memory_span={span}"
    return [(cause, {"batch_size": size + -size % span})] if size % span else []
