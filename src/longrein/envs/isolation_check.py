"""A short trial of whether two instances of an env disturb each other."""

import contextlib
import os
import random
import select
import signal
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from longrein.envs.gym_env import GymEnv
from longrein.envs.vector import VectorEnv, as_bytes

_STEPS, _PATIENCE_SECONDS = 6, 3


def trouble_in_one_process(recipe: GymEnv) -> str | None:
    """Return `second` if a second instance cannot be made, and `shared` if it changes what the first does.

    None means that there was no trouble, or no answer. The trial runs in a fork, so that an env which hangs or dies in
    it does no harm.
    """
    if recipe.batched or recipe.is_well_known():
        return None
    reader, writer = os.pipe()
    with warnings.catch_warnings(action="ignore"):  # Python warns about forking with threads running.
        if not (child := os.fork()):
            try:
                os.setsid()
                signal.alarm(10 * _PATIENCE_SECONDS)  # in case this process's parent is killed
                for stream in (1, 2):
                    os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
                os.write(writer, (_trial(recipe) or "none").encode())
            finally:
                os._exit(0)
    os.close(writer)
    try:
        result = os.read(reader, 16).decode() if select.select([reader], [], [], _PATIENCE_SECONDS)[0] else ""
        return result if result in ("second", "shared") else None
    finally:
        os.close(reader)
        for kill in (os.killpg, os.kill):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                kill(child, signal.SIGKILL)
        os.waitpid(child, 0)


def _trial(recipe: GymEnv) -> str | None:
    with contextlib.ExitStack() as stack:
        first = stack.enter_context(contextlib.closing(recipe.vector([0], workers=0)))
        try:
            second = stack.enter_context(contextlib.closing(recipe.vector([1], workers=0)))
        except Exception:
            return "second"
        other = _player(second, 1)
        # The order is irregular, so that what an env does only once, or in a cycle, is not taken for a disturbance.
        traces = [_trace(first, between) for between in (None, other, None, None, other)]
        return "shared" if traces[0] == traces[2] == traces[3] not in (traces[1], traces[4]) else None


def _player(envs: VectorEnv, seed: int) -> Callable[[], tuple[Any, ...]]:
    """Return a function that takes one random step per call, or begins an episode if none is running."""
    spaces, rng = envs.spaces(), np.random.default_rng(seed)
    current: list[Any] = []

    def play() -> tuple[Any, ...]:
        if not current:
            current.append(envs.reset([seed]))
            return (as_bytes(current[0], 0).tobytes(),)
        outcome = envs.step(spaces.random_action(rng, current[0]))
        current[:] = [] if outcome.terminated[0] or outcome.truncated[0] else [outcome.next_observation]
        return as_bytes(outcome.next_observation, 0).tobytes(), outcome.reward[0], not current

    return play


def _trace(envs: VectorEnv, between: Callable[[], Any] | None) -> list[Any]:
    """Record a few steps, calling `between` after each. Global generators are meant to be shared, so the draws that
    `between` makes from them are undone."""
    play, trace = _player(envs, 0), []
    for _ in range(_STEPS):
        trace.append(play())
        if between:
            generators = random.getstate(), np.random.get_state()
            between()
            random.setstate(generators[0])
            np.random.set_state(generators[1])
    return trace
