"""Envs in subprocesses, each of which steps a share of them."""

import contextlib
import os
import pickle
import random
import select
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, Pipe
from typing import Any

import cloudpickle
import numpy as np
import torch

from longrein import processes
from longrein.core import tree
from longrein.core.spaces import Spaces
from longrein.core.tree import Tree
from longrein.envs.vector import DeviceEnvs, EpisodeFacts, NeedsArraysError, Outcome, Restored, VectorEnv
from longrein.errors import STOP_SIGNALS, ConfigError, EnvError, LongreinError

_GRACE_SECONDS = 3


class WorkerEnvs:
    """A `VectorEnv` whose envs run in subprocesses, with the same results as in this process. Each of `count`
    workers calls `make` with its share of the seeds and the index of its first env.

    Workers are fresh interpreters, so they neither inherit locks and CUDA state nor run the user's script again. They
    ignore the stop signals, which SLURM sends to every process, because the run still needs them for its checkpoint.
    Each leads a process group, which ends with the worker, and so with this process.
    """

    def __init__(self, make: Callable[[Sequence[int], int], VectorEnv], seeds: Sequence[int], count: int) -> None:
        self._shares = [slice(int(rows[0]), int(rows[-1]) + 1) for rows in np.array_split(range(len(seeds)), count)]
        self._workers = [_Worker() for _ in self._shares]
        try:
            recipe = cloudpickle.dumps(make)
            self._call("build", [(sys.path, recipe, seeds[share], share.start) for share in self._shares])
        except BaseException:
            self.close()
            raise

    def spaces(self) -> Spaces:
        return self._call("spaces")[0]

    def offers_a_mask(self) -> bool:
        return self._call("offers_a_mask")[0]

    def episode_facts(self) -> EpisodeFacts:
        return self._call("episode_facts")[0]

    def reset(self, seeds: Sequence[int] | None = None) -> Tree:
        return tree.join(self._call("reset", [(seeds and seeds[share],) for share in self._shares]))

    def step(self, actions: np.ndarray) -> Outcome:
        parts: list[Outcome] = self._call("step", [(actions[share],) for share in self._shares])
        if len(parts) == 1:
            return parts[0]
        after, reward, terminated, truncated = tree.join([part[:4] for part in parts])
        upcoming = None
        if any(part.upcoming is not None for part in parts):
            upcoming = tree.join([part.next_observation if part.upcoming is None else part.upcoming for part in parts])
        return Outcome(after, reward, terminated, truncated, [i for part in parts for i in part.info], upcoming)

    def state(self) -> list[dict[str, Any]]:
        return [state for states in self._call("state") for state in states]

    def restore(self, states: list[dict[str, Any]]) -> Restored:
        parts: list[Restored] = self._call("restore", [(states[share],) for share in self._shares])
        observation, lost = tree.join([part[:2] for part in parts])
        return Restored(observation, lost, [cause for part in parts for cause in part.causes])

    def on_device(self, device: torch.device) -> DeviceEnvs:
        raise NeedsArraysError("the env runs in a process of its own")

    def close(self) -> None:
        workers, self._workers = self._workers, []
        for worker in workers:
            worker.pipe.close()
        deadline = time.monotonic() + _GRACE_SECONDS
        for worker in workers:
            worker.end(deadline)

    def _call(self, method: str, arguments: list[tuple[Any, ...]] | None = None) -> list[Any]:
        results = []
        try:
            for index, worker in enumerate(self._workers):
                _send(worker.pipe, (method, arguments[index] if arguments else ()))
            for index, worker in enumerate(self._workers):
                failure, result = worker.receive()
                if isinstance(failure, LongreinError):
                    raise failure from RuntimeError(result)
                if failure:
                    raise LongreinError(f"Env worker {index} raised {failure}") from RuntimeError(result)
                results.append(result)
        except (EOFError, OSError) as error:
            code = self._workers[index].process.wait()
            cause = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
            raise LongreinError(f"Env worker {index} {cause}. Try env.workers=0 to see the env's fault.") from error
        return results


class _Worker:
    def __init__(self) -> None:
        self.pipe, theirs = Pipe()
        # Collecting garbage among what PyTorch's import makes would take a quarter of a worker's start.
        imports = f"import gc; gc.disable(); from {__name__} import serve; gc.freeze(); gc.enable()"
        command = [sys.executable, "-c", f"{imports}; serve({theirs.fileno()}, {os.getpid()})"]
        environment = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # until the worker has its handlers
        try:
            self.process = subprocess.Popen(
                command, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL, env=environment, start_new_session=True
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            theirs.close()
        self._readable = select.poll()
        self._readable.register(self.pipe, select.POLLIN)

    def receive(self) -> Any:
        """Wait for a reply, and raise `EOFError` if the worker dies. A forked simulator may keep its pipe open."""
        while not self._readable.poll(200):
            if self.process.poll() is not None and not self._readable.poll(0):
                raise EOFError
        return self.pipe.recv()

    def end(self, deadline: float) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(deadline - time.monotonic())
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def serve(descriptor: int, parent: int) -> None:
    """Run a worker: answer the parent's calls until the pipe closes."""
    _ignore_stop_signals()
    processes.when_gone(parent, lambda: _end_group(_GRACE_SECONDS))
    os.set_inheritable(descriptor, False)
    pipe, envs = Connection(descriptor), None
    with contextlib.suppress(EOFError, OSError):
        while True:
            method, arguments = pipe.recv()
            try:
                if method == "build":
                    sys.path[:], recipe, seeds, first = arguments
                    _seed_globals(seeds[0])
                    envs = cloudpickle.loads(recipe)(seeds, first)
                _send(pipe, (None, None if method == "build" else _answer(envs, method, arguments)))
            except Exception as error:
                failure = error if isinstance(error, (ConfigError, EnvError)) else f"{type(error).__name__}: {error}"
                _send(pipe, (failure, traceback.format_exc()))
    try:
        if envs is not None:
            envs.close()
    finally:
        if os.getppid() != parent:
            _end_group()


def _send(pipe: Connection, message: Any) -> None:
    """Send a plain pickle. `pipe.send` puts tensors in shared memory, which needs `multiprocessing`'s own processes."""
    pipe.send_bytes(pickle.dumps(message))


def _answer(envs: Any, method: str, arguments: tuple[Any, ...]) -> Any:
    """Call a method of the envs. The process's global generators are saved and restored with its first env."""
    if method == "reset" and arguments[0]:  # An evaluation must not depend on those before it.
        _seed_globals(arguments[0][0])
    result = getattr(envs, method)(*arguments)
    if method == "state":
        result[0]["generators"] = random.getstate(), np.random.get_state(), torch.get_rng_state()
    elif method == "restore" and (generators := arguments[0][0].get("generators")):  # if that env was first when saved
        random.setstate(generators[0])
        np.random.set_state(generators[1])
        if len(generators) > 2:  # Formats 1 and 2 did not save PyTorch's.
            torch.set_rng_state(generators[2])
    return result


def _seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def _ignore_stop_signals() -> None:
    """Ignore the stop signals through empty handlers, since a simulator would inherit a block or `SIG_IGN`."""
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    processes.reset_signals_in_forks()


def _end_group(delay: float = 0) -> None:
    time.sleep(delay)
    os.killpg(0, signal.SIGKILL)
