"""Calling a goal env's `compute_reward` and `compute_terminated` on many steps at once, for hindsight relabelling."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from longrein.core.spaces import ACHIEVED, DESIRED
from longrein.envs.checking import call_reset
from longrein.errors import ConfigError, LongreinError

log = logging.getLogger(__name__)
_FUNCTIONS = ("compute_reward", "compute_terminated")


class Goals:
    """Computes rewards and terminations for other goals, with the env's functions.

    `env` is an instance made for this purpose, and `observation` and `info` are from one example step. A vector env
    that only holds plain envs lacks the functions, so they are taken from one `member`.
    """

    def __init__(
        self, env: Any, keys: Sequence[str], observation: Any, info: Mapping[str, Any], member: Any = None
    ) -> None:
        self._functions = {name: _method(env, name) or _method(member, name) for name in _FUNCTIONS}
        self.tells_terminations = self._functions["compute_terminated"] is not None
        spaces = getattr(env, "single_observation_space", None) or env.observation_space
        shapes = [getattr(spaces.get(key), "shape", None) for key in (ACHIEVED, DESIRED) if isinstance(spaces, Mapping)]
        if not shapes or None in shapes or shapes[0] != shapes[1] or not self._functions["compute_reward"]:
            raise ConfigError(
                f"buffer=hindsight needs an env with goals: a Dict observation whose {ACHIEVED} and {DESIRED} are "
                "arrays of one shape, and a compute_reward method. For any other env, write buffer=replay."
            )
        self._takes_batches: dict[str, bool] = {}
        call_reset(env.reset, seed=0)  # Its functions may read what a reset sets.
        if missing := [key for key in keys if key not in info or np.asarray(info[key]).dtype.kind not in "biuf"]:
            raise ConfigError(f"buffer.info names {missing[0]}, but a step's info has no such number or array.")
        arrays = {key: np.asarray(info[key]) for key in keys}
        # Numbers are stored as float64, since a 0 may be 0.5 at the next step.
        self.info = {key: array if array.dtype == bool else np.asarray(array, float) for key, array in arrays.items()}
        goal, row = observation[ACHIEVED], _Row(self.info)
        for name, function in self._functions.items():
            if function:
                _explained(name, function, goal, goal, row)

    def read(self, infos: Sequence[Mapping[str, Any]], count: int) -> dict[str, list[Any]]:
        if self.info and (len(infos) != count or any(key not in info for info in infos for key in self.info)):
            raise LongreinError(f"buffer.info names {', '.join(self.info)}, which some steps lack. A dataset has none.")
        return {key: [info[key] for info in infos] for key in self.info}

    def rewards(self, achieved: np.ndarray, desired: np.ndarray, infos: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return rewards of shape `[B, T]`, from inputs of shape `[B, T, ...]`."""
        return self._on_windows("compute_reward", achieved, desired, infos).astype(np.float32)

    def terminations(self, achieved: np.ndarray, desired: np.ndarray, infos: Mapping[str, np.ndarray]) -> np.ndarray:
        return self._on_windows("compute_terminated", achieved, desired, infos).astype(bool)

    def _on_windows(self, name: str, achieved: Any, desired: Any, infos: Mapping[str, np.ndarray]) -> np.ndarray:
        """Call the env's function on every step of `[B, T, ...]` inputs.

        Not every such function takes a batch, so it gets batches only after one has given the same results as single
        calls.
        """
        shape, function = achieved.shape[:2], self._functions[name]
        flat = [part.reshape(-1, *part.shape[2:]) for part in (achieved, desired, *infos.values())]
        achieved, desired, *columns = flat
        batch = achieved, desired, _Infos(dict(zip(infos, columns, strict=True)), len(achieved))
        if self._takes_batches.get(name) and len(achieved):
            return np.reshape(function(*batch), shape)
        singly = np.array([_explained(name, function, *row) for row in zip(*batch, strict=True)], float).ravel()
        if name not in self._takes_batches and len(achieved) > 1:
            self._takes_batches[name] = _agrees(function, batch, singly)
            if self._takes_batches[name]:
                return np.reshape(function(*batch), shape)
            log.info(f"The env's {name} does not take batches, so it is called for each step, which is slower.")
        return singly.reshape(shape)


class _Row(dict):
    """One step's stored info. `get` raises for a missing key, since a default would hide that it was not stored."""

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key]


class _Infos(Sequence):
    """A batch's infos, which an env can read as `[info["key"] for info in infos]` or as `infos["key"]`."""

    def __init__(self, columns: Mapping[str, np.ndarray], count: int) -> None:
        self._columns, self._count = columns, count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return self._columns[key]
        row = range(self._count)[key]
        return _Row({name: column[row] for name, column in self._columns.items()})


def _method(env: Any, name: str) -> Any:
    """Return the attribute `name` of the outermost layer that has it, or None."""
    while not hasattr(env, name) and hasattr(env, "env"):
        env = env.env
    return getattr(env, name, None)


def _explained(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except KeyError as error:
        raise ConfigError(f"The env's {name} reads info[{error}]. Add that key to buffer.info=[...].") from error


def _agrees(function: Callable[..., Any], batch: tuple[Any, ...], singly: np.ndarray) -> bool:
    try:
        together = np.ravel(function(*batch))
    except (TypeError, ValueError, LookupError, AttributeError):
        return False
    return together.shape == singly.shape and np.allclose(together, singly, atol=1e-6)
