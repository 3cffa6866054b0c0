"""The one store behind every buffer."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from torch import Tensor

from longrein.buffers import observations
from longrein.buffers.observations import fits_on_device
from longrein.core import arrays, tree
from longrein.core.arrays import Array, to_numpy
from longrein.core.component import Context
from longrein.core.experience import Batch, Column, Step
from longrein.core.spaces import Spaces
from longrein.core.state import Stateful
from longrein.core.state.strictly import MisfitError, entry, put, require_entries, require_like
from longrein.errors import LongreinError

_BLOCK = 2048  # Statistics are summed per block of slots, and only changed blocks are summed again.


class Storage:
    """A ring of raw steps.

    The n-th step that was ever added has the *position* n, and lives in the *slot* `n % capacity`.

    Envs are interleaved, so the same env's next step is at the position `n + num_envs`.

    Attributes:
        capacity: The number of slots.
        added: The number of steps that were ever added.
        size: The number of steps that are held.
    """

    def __init__(self, context: Context, capacity: int, resident: bool | None = None) -> None:
        """Allocate the ring. `resident` keeps a copy of the observations on the device, by default if they fit."""
        self._context = context
        self.stride = context.num_envs
        self.capacity = math.ceil(capacity / self.stride) * self.stride
        self.added = 0
        spaces = context.spaces
        if resident is None:
            resident = fits_on_device(context, self.capacity * self.bytes_per_step(spaces))
        self._observations = tree.apply(
            lambda leaf: observations.column(leaf, self.capacity, context, resident), spaces.layout
        )
        self._leaves = tree.leaves(self._observations)
        self.columns: dict[str, Array] = {}
        self.allocate(_columns(spaces))
        self._of_every_step, self._declared = list(self.columns), list[str]()
        self._owners: dict[str, Any] = {}  # the part that declared each column
        self._unshaped: list[str] = []  # declared columns that take their shape and dtype from their values
        self.returned: list[str] = []  # the names that each batch has in its `columns`
        self._block_sums = np.zeros((math.ceil(self.capacity / _BLOCK), 3))
        self._summed = 0
        self._on_device, self._actions = False, spaces.actions
        self._may_have_gaps = True  # whether an episode may begin without the one before it having ended

    @staticmethod
    def bytes_per_step(spaces: Spaces) -> float:
        leaves = tree.leaves(spaces.layout)
        plain = sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype, _ in _columns(spaces).values())
        return plain + sum(observations.bytes_per_step(leaf, spaces) for leaf in leaves)

    @property
    def size(self) -> int:
        return min(self.added, self.capacity)

    @property
    def oldest(self) -> int:
        """The position of the oldest step held."""
        return self.added - self.size

    def move_to_the_device(self) -> None:
        """From now on, take steps of tensors and keep them on the run's device. The saved form stays the same."""
        self._on_device = self._may_have_gaps = True
        self._actions = self._context.spaces.actions.on(self._context.device)
        self.columns |= self._context.tensors(self.columns)
        for leaf in self._leaves:
            leaf.move(self._context.tensors)

    def allocate(self, columns: Mapping[str, Column]) -> None:
        """Make room for columns that the caller fills in. They are saved with the others."""
        for name, column in columns.items():
            if name in self.columns:
                raise LongreinError(f"Two parts declare a column named {name}. Give one of them another name.")
            self.columns[name] = column.zeros(self.capacity, self._context.device)

    def declare(self, columns: Mapping[str, Column], owner: Any = None) -> None:
        """Store these columns of each step from now on, and return them in each batch.

        Their `owner` may declare them again, which changes nothing.
        """
        its_own = [name for name, declarer in self._owners.items() if declarer is owner]
        new = {name: column for name, column in columns.items() if name not in its_own}
        self._unshaped += [name for name, column in new.items() if column.shape is None]
        self.allocate({name: Column((0,)) if column.shape is None else column for name, column in new.items()})
        self._owners |= dict.fromkeys(new, owner)
        self._declared += new
        self.returned += new

    def add(self, step: Step) -> None:
        """Append a step of every env, or several such steps."""
        count, slot = len(step.reward), self.added % self.capacity
        if slot + count > self.capacity:
            self.add(step.rows(slice(self.capacity - slot)))
            self.add(step.rows(slice(self.capacity - slot, None)))
            return
        if self._on_device:  # Only the first step after a resume can follow an unfinished episode.
            has_starts, self._may_have_gaps = self._may_have_gaps, False
        else:
            has_starts = bool(np.count_nonzero(step.time[: self.stride]) < self.stride)
        if self.added and has_starts:
            self._close_abandoned(step.time[: self.stride] == 0)
        pairs = zip(self._leaves, tree.leaves(step.observation), tree.leaves(step.next_observation), strict=True)
        for leaf, observation, next_observation in pairs:
            leaf.write(self.added, observation, next_observation)
        slots = slice(slot, slot + count)
        for name in self._of_every_step:
            self.columns[name][slots] = getattr(step, name)
        for name in self._declared:
            if name not in step.columns:
                raise LongreinError(f"A part has declared the column {name}, but a step has come without it.")
            if name in self._unshaped:
                self._make_room_for(name, step.columns[name])
            self.columns[name][slots] = step.columns[name]
        self.added += count

    def is_real(self, slots: np.ndarray) -> np.ndarray:
        """Whether these slots hold steps. With several agents, some do not."""
        return np.ones(slots.shape, bool)

    def has_steps(self) -> bool:
        return self.added > 0

    def draw(self, rng: np.random.Generator, count: int, team: int = 1) -> np.ndarray:
        """Draw the slots of `count` steps, uniformly and with replacement."""
        return (rng.random(count) * self.size).astype(int)  # quicker than `integers`

    def without_gaps(self, slots: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Move the slots that hold steps to the front of each `[B, T]` window, and return them with their mask."""
        return slots, mask

    def done(self, slots: Array | slice, prefix: str = "") -> Array:
        """Whether these steps end their episodes for the agent or, with the prefix `env_`, for the env."""
        return self.columns[f"{prefix}terminated"][slots] | self.columns[f"{prefix}truncated"][slots]

    def batch(self, slots: Array, mask: Array, **extras: Any) -> Batch:
        """Return the steps at `[B, T]` slots as a `Batch`. `extras` are further fields of it, as arrays."""
        tensors, columns, slots, take = self._context.tensors, self.columns, self._indices(slots), arrays.take
        return Batch(
            self.read("observation", slots),
            tensors(self._actions.to_agent(take(columns["action"], slots))),
            tensors(take(columns["reward"], slots)),
            self.read("next_observation", slots),
            tensors(take(columns["terminated"], slots)),
            tensors(take(columns["truncated"], slots)),
            tensors(mask),
            columns={name: self.read(name, slots) for name in self.returned} if self.returned else None,
            **{name: tensors(value) for name, value in extras.items()},
        )

    def read(self, name: str, slots: Array) -> Tensor:
        """Return a column at `[B, T]` slots. It may be a declared one, or a field of `Step` such as `time`.

        Actions come in agent form. `follows` says whether a step continues the episode of the previous one in its
        window.
        """
        slots = self._indices(slots)
        if name in ("observation", "next_observation"):
            return tree.apply(lambda leaf: leaf.tensors(slots, self.added, name != "observation"), self._observations)
        if name == "slot":
            values = slots
        elif name == "env_done":
            values = self.done(slots, "env_")
        elif name == "follows":
            values = (self.columns["time"][slots] > 0) & ((slots - self.oldest) % self.capacity >= self.stride)
            values[:, 0] = False
            values[:, 1:] &= ~self.done(slots[:, :-1], "env_")
        elif name in ("action", "env_action"):
            values = self._actions.to_agent(self.columns[name][slots])
        else:
            values = self.columns[name][slots]
        is_wide = name in ("env_reward", "env_return")
        return self._context.tensors(arrays.cast(values, np.dtype(np.float32)) if is_wide else values)

    def windows(self, starts: np.ndarray, length: int) -> tuple[Array, Array]:
        """Return the `[B, T]` slots and mask of windows that begin at the slots `starts`.

        A window ends early with its episode, or at its env's newest step.
        """
        if length == 1:
            return starts[:, None], np.ones((len(starts), 1), bool)
        first, offsets = self._indices(starts[:, None]), self._indices(np.arange(length) * self.stride)
        slots = (first + offsets) % self.capacity
        mask = offsets <= (self.added - 1 - first) % self.capacity
        mask[:, 1:] &= self.done(slots[:, :-1]).cumsum(1) == 0
        last = (mask.sum(1)[:, None] - 1) * self.stride
        return (first + arrays.where(mask, offsets, last)) % self.capacity, mask

    def along(self, slots: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return the slots that lie `steps` later in the same env. After the env's newest step comes its oldest."""
        return self.in_time(slots, steps)

    def in_time(self, slots: np.ndarray, steps: np.ndarray | int) -> np.ndarray:
        """Like `along`, but with several agents it counts the env's steps, and not the agent's."""
        return (slots + steps * self.stride) % self.size

    def part(self, key: str, slots: np.ndarray, after: bool = True) -> np.ndarray:
        """Return one entry of the Dict observation `after` each step, or else of the one before it."""
        return self._context.spaces.without_mask(self._observations)[key].read(slots, after)

    def episodes(self) -> Iterator[Step]:
        """Yield every stored episode, env by env. An env's first and last episodes may be incomplete."""
        for env in range(self.stride if self.added else 0):
            slots = np.arange(self.oldest + env, self.added, self.stride) % self.capacity
            for part in np.split(slots, np.flatnonzero(to_numpy(self.done(slots[:-1], "env_"))) + 1):
                after = tree.apply(lambda leaf, part=part: leaf.read(part, after=True), self._observations)
                now = tree.apply(lambda leaf, part=part: leaf.read(part, after=False), self._observations)
                plain: dict[str, Any] = {name: to_numpy(self.columns[name][part]) for name in self._of_every_step}
                declared = {name: self.columns[name][part] for name in self._declared}
                yield Step(observation=now, next_observation=after, upcoming=after, columns=declared, **plain)

    def stats(self) -> dict[str, float]:
        changed = np.arange(max(self._summed - self.stride, self.oldest), self.added) % self.capacity
        self._summed = self.added
        names = "env_reward", "env_return", "env_terminated", "env_truncated"
        columns = tuple(to_numpy(self.columns[name]) for name in names)
        for block in np.unique(changed // _BLOCK).tolist():
            rewards, returns, terminated, truncated = tree.take(columns, slice(block * _BLOCK, (block + 1) * _BLOCK))
            returns = returns[terminated | truncated]
            self._block_sums[block] = rewards.sum(), len(returns), returns.sum()
        reward, episodes, returns = self._block_sums.sum(0).tolist()
        stats: dict[str, float] = {"size": self.size, "episodes": int(episodes)}
        if self.size:
            stats["mean_reward"] = reward / self.size
        if episodes:
            stats["mean_return"] = returns / episodes
        return stats

    def state_dict(self) -> dict[str, Any]:
        columns = {name: column[: self.size] for name, column in self.columns.items()}
        return {
            "added": self.added,
            "capacity": self.capacity,
            "observations": [leaf.save(self.size) for leaf in self._leaves],
            "columns": columns | {name: to_numpy(columns[name]) for name in self._of_every_step},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        require_entries(state, ["added", "capacity", "observations", "columns"])
        if state["capacity"] != self.capacity:
            raise MisfitError({"capacity": f"is {state['capacity']:,}, not {self.capacity:,}"})
        self.added, self._summed = state["added"], 0
        require_like(state["observations"], self._leaves, "observations")
        for index, leaf in enumerate(self._leaves):
            with entry(f"observations.{index}"):
                leaf.load(state["observations"][index], self.size)
        with entry("columns"):
            require_entries(state["columns"], self.columns)
            for name in self._unshaped:
                saved = state["columns"][name]
                self.columns[name] = np.zeros((self.capacity, *saved.shape[1:]), saved.dtype)
            for name, column in self.columns.items():
                put(column[: self.size], state["columns"][name], name)

    def _indices(self, slots: Array) -> Array:
        return self._context.tensors(slots) if self._on_device else slots

    def _make_room_for(self, name: str, values: np.ndarray) -> None:
        """Give a column the shape of its first values, and widen its dtype if later ones are of a wider kind."""
        held = self.columns[name]
        if not self.added:
            self.columns[name] = np.zeros((self.capacity, *values.shape[1:]), values.dtype)
        elif values.shape[1:] != held.shape[1:]:
            raise LongreinError(
                f"The column {name} had the shape {list(held.shape[1:])} for each env, and now has "
                f"{list(values.shape[1:])}. It must be the same at every step."
            )
        elif values.dtype != held.dtype and not np.can_cast(values.dtype, held.dtype, "same_kind"):
            self.columns[name] = held.astype(values.dtype)

    def _close_abandoned(self, starting: Array) -> None:
        """Mark an env's last step as truncated if a new episode starts although the old one has not ended.

        That happens after a resume that could not restore the env, and no window or return may span the two episodes.
        """
        slot = (self.added - self.stride) % self.capacity
        slots = slice(slot, slot + self.stride)
        for prefix in ("", "env_"):
            self.columns[f"{prefix}truncated"][slots] |= starting & ~self.columns[f"{prefix}terminated"][slots]


def saved_observations(state: dict[str, Any], spaces: Spaces, slots: np.ndarray) -> Any:
    """Read the observations at these slots from a storage's saved state, without loading all of it."""
    saved = iter(state["observations"])
    return tree.apply(lambda leaf: observations.saved_rows(next(saved), leaf, slots), spaces.layout)


def saved_episodes(state: dict[str, Any], context: Context) -> Iterator[Step]:
    """Yield the episodes in a storage's saved state, without the columns that parts have added."""
    storage = Storage(context, state["capacity"])
    storage.load_state_dict(state | {"columns": {name: state["columns"][name] for name in storage.columns}})
    return storage.episodes()


def _columns(spaces: Spaces) -> dict[str, Column]:
    """The columns that every step has, besides its observations."""
    return {
        "action": Column(spaces.actions.shape, spaces.actions.dtype),
        "reward": Column(),
        "time": Column((), np.int32),
        "env_action": Column(spaces.actions.shape, spaces.action.dtype),
        **dict.fromkeys(("env_reward", "env_return"), Column((), np.float64)),
        **dict.fromkeys(("terminated", "truncated", "env_terminated", "env_truncated"), Column((), bool)),
    }


class EpisodeIndex(Stateful):
    def __init__(self, num_envs: int) -> None:
        self.starts = list(range(num_envs))  # the position at which each env's current episode began

    def completed(self, step: Step, done: np.ndarray, position: int) -> list[tuple[int, int]]:
        """The first position and the length of each episode that `step`, stored at `position`, ends."""
        stride, episodes = len(self.starts), []
        for row in np.flatnonzero(done | (step.time == 0)).tolist():
            env, here = row % stride, position + row
            if step.time[row] == 0:
                self.starts[env] = here
            if done[row]:
                episodes.append((self.starts[env], (here - self.starts[env]) // stride + 1))
                self.starts[env] = here + stride
        return episodes
