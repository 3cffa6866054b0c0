"""Envs in subprocesses, each of which steps a share of them."""

import contextlib
import os
import random
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, Pipe
from typing import Any

import cloudpickle
import gymnasium
import numpy as np

from longrein.core import tree
from longrein.core.tree import Tree
from longrein.envs.vector import LocalEnvs, Outcome
from longrein.errors import STOP_SIGNALS, LongreinError


class WorkerEnvs:
    """Gives the same results as `LocalEnvs`.

    Workers are fresh interpreters, so they neither inherit locks and CUDA state nor run the user's script
    again. They never receive the stop signals, which a terminal or SLURM sends to every process: the run
    still needs them for its checkpoint. They exit when their pipe closes.
    """

    def __init__(
        self, make: Callable[[], gymnasium.Env], seeds: Sequence[int], reseed_every: int, workers: int
    ) -> None:
        shares = np.array_split(np.arange(len(seeds)), min(workers, len(seeds)))
        self._shares = [slice(share[0], share[-1] + 1) for share in shares]
        self._workers = [_start() for _ in shares]
        recipe = cloudpickle.dumps(make)
        self._call("build", [(sys.path, recipe, list(seeds[share]), reseed_every) for share in self._shares])

    def reset(self) -> Tree:
        return tree.join(self._call("reset"))

    def step(self, actions: np.ndarray) -> Outcome:
        parts: list[Outcome] = self._call("step", [(actions[share],) for share in self._shares])
        after, reward, terminated, truncated = tree.join([part[:4] for part in parts])
        upcoming = None
        if any(part.upcoming is not None for part in parts):
            upcoming = tree.join([part.next_observation if part.upcoming is None else part.upcoming for part in parts])
        return Outcome(after, reward, terminated, truncated, [i for part in parts for i in part.info], upcoming)

    def state(self) -> list[dict[str, Any]]:
        return [state for states in self._call("state") for state in states]

    def restore(self, states: list[dict[str, Any]]) -> tuple[Tree, np.ndarray]:
        return tree.join(self._call("restore", [(states[share],) for share in self._shares]))

    def close(self) -> None:
        for _, pipe in self._workers:
            pipe.close()
        for process, _ in self._workers:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(3)
            process.kill()
            process.wait()

    def _call(self, method: str, arguments: list[tuple[Any, ...]] | None = None) -> list[Any]:
        results = []
        try:
            for index, (_, pipe) in enumerate(self._workers):
                pipe.send((method, arguments[index] if arguments else ()))
            for index, (_, pipe) in enumerate(self._workers):
                failure, result = pipe.recv()
                if failure:
                    raise LongreinError(f"Env worker {index} raised {failure}") from RuntimeError(result)
                results.append(result)
        except (EOFError, OSError) as error:
            code = self._workers[index][0].wait()
            cause = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
            raise LongreinError(f"Env worker {index} {cause}. Try env.workers=0 to see the env's fault.") from error
        return results


class _Share(LocalEnvs):
    """A worker's envs, with the global generators of its process."""

    def state(self) -> list[dict[str, Any]]:
        first, *others = super().state()
        return [first | {"generators": (random.getstate(), np.random.get_state())}, *others]

    def restore(self, states: list[dict[str, Any]]) -> tuple[Tree, np.ndarray]:
        restored = super().restore(states)
        if generators := states[0].get("generators"):  # They are absent if the envs were shared out differently.
            random.setstate(generators[0])
            np.random.set_state(generators[1])
        return restored


def _start() -> tuple[subprocess.Popen, Connection]:
    ours, theirs = Pipe()
    command = [sys.executable, "-c", f"from {__name__} import serve; serve({theirs.fileno()})"]
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # The child inherits the block for life.
    try:
        process = subprocess.Popen(command, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL, env=environment)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        theirs.close()
    return process, ours


def serve(descriptor: int) -> None:
    """A worker's whole life."""
    pipe, envs = Connection(descriptor), None
    with contextlib.suppress(EOFError, OSError):
        while True:
            method, arguments = pipe.recv()
            try:
                if method == "build":
                    sys.path[:], recipe, seeds, reseed_every = arguments
                    random.seed(seeds[0])
                    np.random.seed(seeds[0])
                    envs = _Share(cloudpickle.loads(recipe), seeds, reseed_every)
                pipe.send((None, None if method == "build" else getattr(envs, method)(*arguments)))
            except Exception as error:
                pipe.send((f"{type(error).__name__}: {error}", traceback.format_exc()))
    if envs is not None:
        envs.close()
