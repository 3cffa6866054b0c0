"""The interface for stepping many envs as one, and its implementation for separate envs in this process."""

import functools
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from typing import Any, NamedTuple, Protocol

import gymnasium
import numpy as np
import torch
from gymnasium import wrappers

from longrein.core import tree
from longrein.core.spaces import MASK, Spaces
from longrein.core.tree import Tree
from longrein.envs import masks
from longrein.envs.checking import located, number, put_checked
from longrein.envs.replayable import DIVERGED, ReplayableEnv
from longrein.errors import ConfigError, EnvError

_LEARNING_WRAPPERS = {
    (wrappers.NormalizeObservation, wrappers.vector.NormalizeObservation): "agent.normalize_observations=true",
    (wrappers.NormalizeReward, wrappers.vector.NormalizeReward): "reward_signal.extrinsic.normalize=true",
}


class Outcome(NamedTuple):
    """The result of one step of all envs, in arrays that no env can write to afterwards. The first axis is the env."""

    next_observation: Tree  # an episode's true last observation, where one ended
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    info: Sequence[dict[str, Any]]
    upcoming: Tree | None  # `next_observation` with the resets filled in; None if no episode ended
    # Set only if a reset takes a whole step: which envs spent this step resetting, and so made no transition. Their
    # `next_observation` starts the new episode, and `upcoming` is always None.
    resetting: np.ndarray | None = None


class Restored(NamedTuple):
    observation: Tree  # meaningful only for the envs that are `lost`
    lost: np.ndarray  # the envs that could not be restored, and began a new episode instead
    causes: list[str]  # why the resume is not exact


class EpisodeFacts(NamedTuple):
    """What a vector env's callers need to know about how its episodes begin and end."""

    has_time_limit: bool
    # Simulators often set their episode clocks at random in a full reset, so that the first episodes are short.
    may_start_midway: bool = False
    transforms_last_observations: bool = False  # whether Longrein passes them through the env's wrappers
    saves_its_state: bool = False  # whether it is a batched env with a `state_dict`
    gives_tensors: bool = False


class NeedsArraysError(Exception):
    """Experience cannot stay on the device. The message says why, as a clause that follows "because"."""


class DeviceEnvs(Protocol):
    """Steps a vector env with tensors in place of arrays. A step copies nothing to the host, and checks no values."""

    is_pure: bool  # whether `step` is a pure step, which can be compiled

    @property
    def draw(self) -> Callable[[int], np.ndarray]:
        """A function that draws the `noise` for a given number of steps."""

    @property
    def account(self) -> Callable[[np.ndarray, Outcome], None]:
        """A function that does a step's checks and bookkeeping later, given its action and outcome as arrays."""

    @property
    def note_position(self) -> Callable[[Tree, np.ndarray], None]:
        """A function that gives the vector env the present observations and episode times, so that it can be saved."""

    def step(self, observation: Tree, action: torch.Tensor, noise: Any) -> Outcome:
        """Step from the present `observation`. The outcome always has `upcoming`."""


class VectorEnv(Protocol):
    def reset(self, seeds: Sequence[int] | None = None) -> Tree:
        """Reset all envs. With `seeds`, each plays one episode from its seed, and only a batched env then goes on."""

    def step(self, actions: np.ndarray) -> Outcome: ...

    def spaces(self) -> Spaces: ...

    def offers_a_mask(self) -> bool:
        """Return whether the env gives an action mask. This is known only after a reset."""

    def episode_facts(self) -> EpisodeFacts: ...

    def state(self) -> list[dict[str, Any]]: ...

    def restore(self, states: list[dict[str, Any]]) -> Restored: ...

    def on_device(self, device: torch.device) -> DeviceEnvs:
        """Return these envs for stepping with tensors on this device, or raise a `NeedsArraysError`."""

    def close(self) -> None: ...


class LocalEnvs:
    """A `VectorEnv` of separate envs in this process. `first` is the first env's index among those of all processes."""

    def __init__(
        self, make: Callable[[], gymnasium.Env], seeds: Sequence[int], reseed_every: int, first: int = 0
    ) -> None:
        with ExitStack() as stack:
            self._envs = [ReplayableEnv(stack.enter_context(closing(make())), seed, reseed_every) for seed in seeds]
            self._spaces, self._first = Spaces.of(self._envs[0].env), first
            self.close = stack.pop_all().close
        self._current: Tree = None
        self._playing: list[int] | None = None  # the envs still playing, when each plays only one episode

    def spaces(self) -> Spaces:
        refuse_learning_wrappers(self._envs[0].layers)
        return self._spaces

    def offers_a_mask(self) -> bool:
        env, keys = self._envs[0], self._spaces.layout
        return bool(masks.method_of(env.env)) or MASK in env.info or (isinstance(keys, dict) and MASK in keys)

    def episode_facts(self) -> EpisodeFacts:
        return EpisodeFacts(any(isinstance(layer, wrappers.TimeLimit) for layer in self._envs[0].layers))

    def reset(self, seeds: Sequence[int] | None = None) -> Tree:
        self._current = self._spaces.new_observations(len(self._envs))
        self._playing = None if seeds is None else list(range(len(seeds)))
        for row, env in enumerate(self._envs):
            self._begin(row, functools.partial(env.start, seeds[row] if seeds else None))
        return self._current

    def step(self, actions: np.ndarray) -> Outcome:
        count, spaces, playing = len(self._envs), self._spaces, self._playing
        after = tree.copy(self._current)
        reward, terminated, truncated = np.zeros(count), np.zeros(count, bool), np.zeros(count, bool)
        infos: list[dict[str, Any]] = [{}] * count
        given, ended = spaces.for_envs(actions.copy()), []  # The env may write to its action.
        for row in range(count) if playing is None else playing:
            env = self._envs[row]
            try:
                observation, reward[row], is_over, is_cut, infos[row] = env.step(given[row], actions[row])
                put_checked(after, row, observation, spaces.layout)  # copied at once: an env may reuse its array
                if is_over is False and is_cut is False:
                    continue
                terminated[row], truncated[row] = _flag(is_over, "terminated"), _flag(is_cut, "truncated")
            except EnvError as error:
                raise located(error, self._first + row, env.time) from None
            if terminated[row] or truncated[row]:
                infos[row] = dict(infos[row])
                ended.append(row)
        if playing is not None:
            self._playing, ended = [row for row in playing if row not in ended], []
        self._current = tree.copy(after) if ended else after
        for row in ended:
            self._begin(row, self._envs[row].reset)
        return Outcome(after, reward, terminated, truncated, infos, self._current if ended else None)

    def state(self) -> list[dict[str, Any]]:
        return [env.state() | {"shown": as_bytes(self._current, row)} for row, env in enumerate(self._envs)]

    def restore(self, states: list[dict[str, Any]]) -> Restored:
        self._current = self._spaces.new_observations(len(self._envs))
        lost, causes = np.zeros(len(self._envs), bool), list[str]()
        for row, (env, state) in enumerate(zip(self._envs, states, strict=True)):
            observation, cause = env.restore(state, self._spaces)
            if observation is None:
                put_bytes(self._current, row, state["shown"])
            else:
                put_checked(self._current, row, observation, self._spaces.layout)
            if cause or not np.array_equal(as_bytes(self._current, row), state["shown"]):
                lost[row], causes = True, [*causes, cause or DIVERGED]
                self._begin(row, env.start)
            elif differing := env.unrestored(state):
                causes.append(f"a replay does not bring back {', '.join(differing)}, so give the env a state_dict")
        return Restored(self._current, lost, causes)

    def on_device(self, device: torch.device) -> DeviceEnvs:
        raise NeedsArraysError("the env is not batched")

    def _begin(self, row: int, reset: Callable[[], Tree]) -> None:
        try:
            put_checked(self._current, row, reset(), self._spaces.layout)
        except EnvError as error:
            raise located(error, self._first + row, 0) from None


def refuse_learning_wrappers(layers: Iterable[Any]) -> None:
    for layer in layers:
        for kinds, fix in _LEARNING_WRAPPERS.items():
            if isinstance(layer, kinds):
                raise ConfigError(
                    f"The wrapper {type(layer).__name__} learns statistics that evaluation and the saved "
                    f"policy would lack. Remove it and set {fix}."
                )


def as_bytes(batch: Tree, row: Any) -> np.ndarray:
    return np.frombuffer(b"".join(leaf[row].tobytes() for leaf in tree.leaves(batch)), np.uint8).copy()


def put_bytes(batch: Tree, row: int | slice, content: np.ndarray) -> None:
    for leaf in tree.leaves(batch):
        size = leaf[row].nbytes
        leaf[row], content = content[:size].view(leaf.dtype).reshape(leaf[row].shape), content[size:]


def _flag(value: Any, what: str) -> bool:
    return bool(value) if value is None or type(value) in (bool, np.bool_) else bool(number(value, f"{what} flag"))
