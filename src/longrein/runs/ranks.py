"""Starting and connecting the processes of one run, and ending them together.

Rank 0 is the process that was started for the run. It starts the others, unless `torchrun` or SLURM has, and tells them
what to work on.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from torch import distributed

from longrein import processes
from longrein.compiler.collectives import Link, exchanging
from longrein.core import world
from longrein.errors import STOP_SIGNALS, Interrupted, LongreinError
from longrein.store import files, secrets

ADDRESS_FILE = "LONGREIN_RENDEZVOUS"  # names the file in which rank 0 says where it listens
_LOOPBACK = "127.0.0.1"
_STARTING = timedelta(minutes=10)  # for the ranks to find each other
_GRACE_SECONDS = 20  # for rank 0 to notice by itself that the others have gone


class RankError(LongreinError):
    """Another process of the run has failed, died or stopped answering."""


class Ranks:
    """This process's connection to the run's other processes. In a run with one process, it does nothing."""

    def __init__(self) -> None:
        self.world, self.timeout = world.ALONE, 0.0
        self._store: Any = None
        self._children: list[subprocess.Popen] = []
        self._is_ending = threading.Event()

    @contextmanager
    def leading(self, task: dict[str, Any], give_up: Callable[[str], None]) -> Iterator[None]:
        """Be rank 0 for a block, and hand the others the `task`, which has the run's `config`.

        If this process hangs after the others have ended, it calls `give_up` with the cause, and exits.
        """
        if (count := task["config"]["processes"]) == 1:
            yield
            return
        with ExitStack() as stack:
            address = os.environ.get(ADDRESS_FILE)
            if not processes.is_a_rank():
                address = str(Path(stack.enter_context(tempfile.TemporaryDirectory()), "address"))
                stack.callback(self._end_the_children)
                self._start_the_children(count, address, give_up)
            with self.explaining(), exchanging():
                self._store = _listen(Path(address), count) if address else _store_of_torchrun()
                self._store.set("task", json.dumps(task))
                self._join(task["config"], stack)
            if address:
                Path(address).unlink()
            yield

    @contextmanager
    def following(self) -> Iterator[dict[str, Any] | None]:
        """Be another rank for a block. Yield the task, or None if there is nothing to do."""
        with ExitStack() as stack:
            with self.explaining(), exchanging():
                address = os.environ.get(ADDRESS_FILE)
                self._store = _dial(Path(address)) if address else _store_of_torchrun()
                if task := json.loads(self._store.get("task")):
                    self._join(task["config"], stack)
            with self.explaining():
                yield task

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Tell the other ranks of an error in the block. If another rank's failure caused it, raise a `RankError`."""
        try:
            yield
        except Exception as error:
            self._is_ending.set()
            if isinstance(error, (RankError, Interrupted)):
                raise
            if Link.failure:
                Link.failure = None
                raise RankError(f"{self._cause()} The last checkpoint is intact.") from error
            cause = str(error) if isinstance(error, LongreinError) else f"{type(error).__name__}: {error}"
            if self._store:
                with suppress(RuntimeError):
                    self._store.set(f"error/{processes.rank()}", secrets.scrub(cause))
            raise

    def _join(self, config: dict[str, Any], stack: ExitStack) -> None:
        rank, count, self.timeout = processes.rank(), config["processes"], config["processes_timeout"]
        if processes.local_ranks(count) == count:
            for library in ("GLOO", "NCCL"):  # The first interface is the loopback one.
                os.environ.setdefault(f"{library}_SOCKET_IFNAME", socket.if_nameindex()[0][1])
        self._store.set(f"ready/{rank}", "")
        self._store.wait([f"ready/{each}" for each in range(count)])  # Start-up must not count against the timeout.
        backend = "cpu:gloo,cuda:nccl" if config["device"] != "cpu" and torch.cuda.is_available() else "gloo"
        limit = timedelta(seconds=self.timeout)
        if backend == "gloo" and sys.platform == "linux":
            stack.enter_context(_scheduled_for_gloo(rank, 1 if "LOCAL_WORLD_SIZE" in os.environ else count))
        distributed.init_process_group(backend, store=self._store, rank=rank, world_size=count, timeout=limit)
        stack.callback(distributed.destroy_process_group)
        self.world = world.World(rank, count, is_connected=True)
        stack.enter_context(world.entered(self.world))

    def _cause(self) -> str:
        with suppress(RuntimeError):
            for rank in range(self.world.size if self.world.rank == 0 else 0):
                if self._store.check([f"error/{rank}"]):
                    return f"Rank {rank} failed: {self._store.get(f'error/{rank}').decode().rstrip('.')}."
        time.sleep(0.5 if self._children else 0)  # A process closes its sockets just before it counts as ended.
        for rank, child in enumerate(self._children, 1):
            if (code := child.poll()) and code < 0:
                return f"Rank {rank} was killed by {signal.Signals(-code).name}."
        return f"Another rank has ended, or has not answered within processes_timeout={self.timeout:g} seconds."

    def _start_the_children(self, count: int, address: str, give_up: Callable[[str], None]) -> None:
        shared = {"WORLD_SIZE": str(count), ADDRESS_FILE: address, "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # until a child has its handlers
        try:
            for rank in map(str, range(1, count)):
                environment = {"OMP_NUM_THREADS": "1", **os.environ, **shared, "RANK": rank, "LOCAL_RANK": rank}
                command = [sys.executable, "-P", "-m", "longrein.runs.following", str(os.getpid())]
                self._children.append(
                    subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environment, start_new_session=True)
                )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        threading.Thread(target=self._watch, args=[give_up], daemon=True).start()

    def _watch(self, give_up: Callable[[str], None]) -> None:
        while not self._is_ending.wait(0.5):
            if any(child.poll() for child in self._children) and not self._is_ending.wait(_GRACE_SECONDS):
                try:
                    give_up(f"Rank 0 did not answer, and was ended. {self._cause()}")
                finally:
                    os._exit(1)

    def _end_the_children(self) -> None:
        has_failed = self._is_ending.is_set()
        self._is_ending.set()
        deadline = time.monotonic() + (2 if has_failed else _GRACE_SECONDS)
        for child in self._children:
            with suppress(subprocess.TimeoutExpired):
                child.wait(deadline - time.monotonic())
            child.kill()
            child.wait()


def dismiss() -> None:
    """Tell the ranks that `torchrun` has started, if any, that there is nothing to do."""
    if processes.is_a_rank() and ADDRESS_FILE not in os.environ:
        _store_of_torchrun().set("task", "null")


@contextmanager
def _scheduled_for_gloo(rank: int, sharers: int) -> Iterator[None]:
    """Keep Gloo's threads from preempting each other, and give this rank its part of the cores that `sharers` share.

    Otherwise a thread that wakes up spins for milliseconds on a lock that the displaced thread holds.
    """
    cores, policy, priority = sorted(os.sched_getaffinity(0)), os.sched_getscheduler(0), os.sched_getparam(0)
    with suppress(OSError):  # It only saves time.
        if len(cores) >= sharers:
            os.sched_setaffinity(0, cores[rank % sharers :: sharers])
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    try:
        yield
    finally:
        with suppress(OSError):
            os.sched_setaffinity(0, cores)
            os.sched_setscheduler(0, policy, priority)


def _listen(address_file: Path, count: int) -> Any:
    """Open the store on a free port. It listens on loopback alone, unless there are other machines."""
    is_alone = processes.local_ranks(count) == count
    host = _LOOPBACK if is_alone else os.environ.get("MASTER_ADDR") or socket.gethostname()
    listener = socket.create_server((host if is_alone or "MASTER_ADDR" in os.environ else "", 0))
    port, descriptor = listener.getsockname()[1], listener.detach()
    store = distributed.TCPStore(host, port, None, True, _STARTING, wait_for_workers=False, master_listen_fd=descriptor)
    files.write_text(address_file, f"{host} {port}")
    return store


def _dial(address_file: Path) -> Any:
    deadline = time.monotonic() + _STARTING.total_seconds()
    while not address_file.exists():
        if time.monotonic() > deadline:
            raise RankError("Rank 0 has not started.")
        time.sleep(0.05)
    host, port = address_file.read_text(encoding="utf-8").split()
    return distributed.TCPStore(host, int(port), timeout=_STARTING)


def _store_of_torchrun() -> Any:
    """Return torchrun's store, under a prefix that no earlier restart or earlier run in this process has used."""
    store, _, _ = next(distributed.rendezvous("env://", timeout=_STARTING))
    runs = store.add(f"longrein/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{processes.rank()}", 1)
    return distributed.PrefixStore(f"longrein/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/run {runs}", store)
