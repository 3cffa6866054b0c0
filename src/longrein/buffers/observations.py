"""How one leaf of each step's observations is stored, and read as tensors."""

import functools
import math
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import torch
from torch import Tensor

from longrein.core import arrays
from longrein.core.arrays import Array, to_numpy
from longrein.core.component import Context
from longrein.core.spaces import Spaces
from longrein.core.state.strictly import put, require_entries, require_like

_SPARE_FRAMES = 1.1  # Each episode has one frame more than it has steps.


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
        """Return `ring[rows]` as a tensor. `written` is the number of rows that were ever written to the ring."""
        if not self._resident:
            return self._context.tensors(ring.take(rows, 0))
        if self._copy is None or len(self._copy) != len(ring):
            self._copy, self._sent = None, 0  # Free the old copy before allocating the new one.
            try:
                self._copy = torch.empty_like(torch.from_numpy(ring), device=self._context.device)
            except torch.OutOfMemoryError:  # Another run on this GPU has taken the memory.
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


class Pairs:
    """Stores each observation and next observation in full, which is the fastest way for small ones."""

    def __init__(self, space: gymnasium.Space, capacity: int, num_envs: int, reader: Callable[[], RingReader]) -> None:
        self._num_envs = num_envs
        self._readers = reader(), reader()
        self._now: Array = np.zeros((capacity, *(space.shape or ())), space.dtype)
        self._next: Array = np.zeros(self._now.shape, space.dtype)

    def move(self, to_the_device: Callable[[np.ndarray], Tensor]) -> None:
        """Keep the observations only on the device from now on."""
        for reader in self._readers:
            reader.forget()
        self._now, self._next = to_the_device(self._now), to_the_device(self._next)

    def write(self, start: int, observation: Array, next_observation: Array) -> None:
        slot = start % len(self._now)
        self._now[slot : slot + len(observation)] = observation
        self._next[slot : slot + len(observation)] = next_observation

    def read(self, slots: np.ndarray, after: bool) -> np.ndarray:
        """The observations before the steps at these slots, or `after` them."""
        ring = self._next if after else self._now
        return ring.take(slots, 0) if type(ring) is np.ndarray else to_numpy(ring[slots])

    def tensors(self, slots: np.ndarray, added: int, after: bool) -> Tensor:
        """What `read` returns, on the run's device."""
        ring = self._next if after else self._now
        return self._readers[after].take(ring, added, slots) if type(ring) is np.ndarray else arrays.take(ring, slots)

    def save(self, size: int) -> dict[str, Any]:
        """The state to save. It leaves out each next observation that is also the env's following observation."""
        now, after = to_numpy(self._now), to_numpy(self._next)
        following = _as_bytes(now)[self._num_envs : size]
        differs = np.ones(size, bool)
        differs[: len(following)] = _as_bytes(after)[: len(following)] != following
        return {"now": now[:size], "differs": differs, "next": after[:size][differs]}

    def load(self, state: dict[str, Any], size: int) -> None:
        require_entries(state, ["now", "differs", "next"])
        put(self._now[:size], state["now"], "now")
        following, differs = state["now"][self._num_envs :], state["differs"]
        require_like(differs, np.empty(size, bool), "differs")
        require_like(state["next"], self._next[: differs.sum()], "next")
        self._next[: len(following)] = following
        self._next[:size][differs] = state["next"]
        for reader in self._readers:
            reader.forget()


class Frames:
    """Stores each frame once, in a ring that steps refer to by frame number.

    A frame is shared only after comparing it, so this is lossless whatever the env does. The ring grows if episodes are
    so short, or stacks so irregular, that it would overwrite a frame still in use.
    """

    def __init__(
        self, space: gymnasium.Space, capacity: int, num_envs: int, frame_stack: int, reader: RingReader
    ) -> None:
        self._shape, self._reader = space.shape or (), reader
        self._num_envs = num_envs
        self._stack = _stack(space, frame_stack)
        count = math.ceil(capacity * _SPARE_FRAMES) + 2 * num_envs * self._stack
        self._frames = np.zeros((count, math.prod(self._shape) // self._stack), space.dtype)
        self._pushed = 0
        self._now, self._next = (np.zeros((capacity, self._stack), np.int64) for _ in range(2))

    def write(self, start: int, observation: np.ndarray, next_observation: np.ndarray) -> None:
        capacity = len(self._now)
        for position, now, after in zip(
            range(start, start + len(observation)), observation, next_observation, strict=True
        ):
            if position % self._num_envs == 0:
                self._make_room(position)
            before = position - self._num_envs
            known = self._next[before % capacity].tolist() if before >= 0 else []
            numbers = self._store(now, known, repeats=True)
            self._now[position % capacity] = numbers
            self._next[position % capacity] = self._store(after, numbers[1:], repeats=False)

    def read(self, slots: np.ndarray, after: bool) -> np.ndarray:
        rows = (self._next if after else self._now)[slots] % len(self._frames)
        return self._frames.take(rows, 0).reshape(slots.shape + self._shape)

    def tensors(self, slots: np.ndarray, added: int, after: bool) -> Tensor:
        rows = (self._next if after else self._now)[slots] % len(self._frames)
        return self._reader.take(self._frames, self._pushed, rows).view(slots.shape + self._shape)

    def save(self, size: int) -> dict[str, Any]:
        ring = {"frames": self._frames[: self._pushed], "room": len(self._frames), "pushed": self._pushed}
        return {"now": self._now[:size], "next": self._next[:size], **ring}

    def load(self, state: dict[str, Any], size: int) -> None:
        require_entries(state, ["now", "next", "frames", "room", "pushed"])
        self._frames = np.zeros((state["room"], self._frames.shape[1]), self._frames.dtype)
        self._pushed = state["pushed"]
        self._reader.forget()
        put(self._frames[: self._pushed], state["frames"], "frames")
        put(self._now[:size], state["now"], "now")
        put(self._next[:size], state["next"], "next")

    def _store(self, observation: np.ndarray, known: list[int], repeats: bool) -> list[int]:
        """Store a stack's new frames, and return the numbers of all its frames.

        Frame i is not stored again if it equals frame `known[i]` or, with `repeats`, the frame before it.
        """
        numbers: list[int] = []
        for index, frame in enumerate(observation.reshape(self._stack, -1)):
            for number in known[index : index + 1] + (numbers[-1:] if repeats else []):
                if frame.tobytes() == self._frames[number % len(self._frames)].tobytes():
                    break
            else:
                number = self._pushed
                self._frames[number % len(self._frames)] = frame
                self._pushed += 1
            numbers.append(number)
        return numbers

    def _make_room(self, position: int) -> None:
        """Make room for one more step of every env. The steps that these replace hold the oldest frames in use."""
        slot = position % len(self._now)
        oldest = int(self._now[slot : slot + self._num_envs].min()) if position >= len(self._now) else 0
        needed = self._pushed - oldest + 2 * self._num_envs * self._stack
        if needed > len(self._frames):
            old = self._frames
            self._frames = np.zeros((needed * 5 // 4, old.shape[1]), old.dtype)
            for number in range(oldest, self._pushed):
                self._frames[number % len(self._frames)] = old[number % len(old)]


def column(space: gymnasium.Space, capacity: int, context: Context, resident: bool) -> Pairs | Frames:
    reader = functools.partial(RingReader, context, resident)
    if context.spaces.image(space):
        return Frames(space, capacity, context.num_envs, context.spaces.frame_stack, reader())
    return Pairs(space, capacity, context.num_envs, reader)


def saved_rows(state: dict[str, Any], space: gymnasium.Space, slots: np.ndarray) -> np.ndarray:
    """The observations at these slots of what either kind of column has saved."""
    rows = state["frames"][state["now"][slots] % state["room"]] if "frames" in state else state["now"][slots]
    return rows.reshape(len(slots), *(space.shape or ()))


def bytes_per_step(space: gymnasium.Space, spaces: Spaces) -> float:
    size = math.prod(space.shape or ()) * np.dtype(space.dtype).itemsize
    stack = _stack(space, spaces.frame_stack)
    return size / stack * _SPARE_FRAMES + 16 * stack if spaces.image(space) else 2 * size


def _as_bytes(array: np.ndarray) -> np.ndarray:
    """A view with one item per row, which compares bit for bit: -0.0 is not 0.0, and NaN is NaN."""
    return array.reshape(len(array), -1).view(f"V{array[0].nbytes}")[:, 0]


def _stack(space: gymnasium.Space, frame_stack: int) -> int:
    return frame_stack if space.shape and space.shape[0] == frame_stack else 1
