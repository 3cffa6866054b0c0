"""Every agent on a GPU: eager, compiled and as a CUDA graph. `make gpu-check` runs it.

python tests/gpu_check.py [device=cuda] [agents=ppo,sac]
"""

import contextlib
import io
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import torch
from helpers import AGENTS, COMBINED, OFFLINE, cli, finish, kind_for, listening, outcome, probe, sabotage, small, train
from simulators import simulator
from tensor_envs import tensor_env

import longrein
from longrein.compiler import inductor
from longrein.runs import exactness
from longrein.store.directory import RunDirectory
from longrein.tables import Table

CHECKS = ("eager", "compiled", "graph", "resume", "move", "tensors", "fast", "ranks")
NO_DROPOUT = {"dt": ["agent.dropout=0"], "droq": ["network.dropout=0"]}  # Each device draws its own masks.
TOLERANCE = 0.02


def setting(agent, folder, steps=120):
    env = probe("Noise", action=kind_for(agent))
    data = [f"dataset={folder}/{kind_for(agent)}"] * (agent in OFFLINE)
    return [*small(agent, steps=steps), *env, *data, "agent.lr=linear(1e-2,1e-3)"]


def learned(*overrides):
    """How far each weight has moved."""

    def flat():
        return torch.cat([each.detach().cpu().flatten().double() for each in run.agent.learned_tensors().values()])

    with listening() as said:
        run = longrein.build(overrides)
        run.source.use_device_path()
        before = flat()
        finish(run)
    assert not said, said[0]  # A step that falls back to a slower way only warns.
    return flat() - before


def distance(overrides, *manner):
    return share_of(learned(*overrides, *manner), learned(*overrides))


def share_of(found, expected):
    """The distance from what the CPU learns eagerly, as a share of that. Adam magnifies the rounding of a few weights
    that have no gradient, so it is of the 90th percentile."""
    share = float((found - expected).abs().quantile(0.9) / expected.abs().quantile(0.9))
    assert share < TOLERANCE, f"it differs from the CPU by {share:.1%}"
    return f"{share:.0e}"


def eager(agent, overrides, device):
    return distance([*overrides, *NO_DROPOUT.get(agent, ())], f"device={device}")


def compiled(agent, overrides, device):
    with mock.patch.object(inductor, "checked_graph", lambda program, *_: lambda tensors, _: program(*tensors)):
        return distance([*overrides, *NO_DROPOUT.get(agent, ())], f"device={device}", "compile=true")


def graph(agent, overrides, device):
    if device != "cpu":
        return distance([*overrides, *NO_DROPOUT.get(agent, ())], f"device={device}", "compile=true")


def resume(agent, overrides, device):
    for compile in ("false", "true"):
        command = [*overrides, f"device={device}", f"compile={compile}"]
        first = cli("train", *command, *sabotage(21), f"hydra.run.dir=stopped_{compile}")
        assert first.code == 143, first.err
        found = outcome(train(f"stopped_{compile}", *command))
        assert found == outcome(train(f"whole_{compile}", *command)), f"it differs with compile={compile}"
        assert found[0]["exact"], found[0]["inexact_because"]
    return "exact"


def move(agent, overrides, device):
    for where, stop in ((device, sabotage(7)), ("cpu", sabotage(21)), (device, [])):
        result = cli("train", *overrides, f"device={where}", *stop, "hydra.run.dir=moved")
        assert result.code == (143 if stop else 0), result.err
    assert RunDirectory("moved").summary()["exact"] == (device == "cpu"), "the move was not noted"
    return "ok"


def tensors(agent, overrides, device):
    """On a tensor env and on a stand-in for a simulator, whose experience stays on the device."""
    if agent not in ("ppo", "dqn", "td3", "sac"):
        return None
    envs = [[*tensor_env(action=kind_for(agent)), "env.history=2"]] + [simulator(length=7)] * (agent != "dqn")
    found = []
    for number, env in enumerate(envs):
        command = [*small(agent), *env, "agent.lr=linear(1e-2,1e-3)"]
        found += [distance(command, f"device={device}", f"compile={compile}") for compile in ("false", "true")]
        Path(f"tensors_{number}").mkdir()
        with contextlib.chdir(f"tensors_{number}"):
            resume(agent, command, device)
    return max(found, key=float)


def fast(agent, overrides, device):
    if device != "cpu":
        command = [*overrides, *NO_DROPOUT.get(agent, ())]
        return distance(command, f"device={device}", "compile=true", "deterministic=false")


def ranks(agent, overrides, device):
    """On two GPUs. A checkpoint is refused if their weights differ, and a run must end as it does on two CPU cores."""
    if agent not in ("ppo", "sac", "iql") or (device != "cpu" and torch.cuda.device_count() < 2):
        return None
    command = [*overrides, "processes=2"]
    Path("ranks").mkdir()
    with contextlib.chdir("ranks"):
        resume(agent, command, device)
        train("cpu", *command, "device=cpu")
        start, expected, found = (
            torch.cat([each.detach().cpu().flatten().double() for each in run.agent.learned_tensors().values()])
            for run in (longrein.build(overrides), longrein.open("cpu"), longrein.open("whole_true"))
        )
    return share_of(found - start, expected - start)


def speed(agent, folder, device):
    """Compiled against eager, on one batch that is learned from again and again."""
    seconds = []
    for compile in ("false", "true"):
        run = longrein.build([*setting(agent, folder), f"device={device}", f"compile={compile}"])
        with contextlib.closing(run.source):
            while (batch := next(run.buffer.batches(), None)) is None:
                for step in run.source.collect():
                    run.buffer.add(step)
        for repeats in (6, 30):
            began = time.perf_counter()
            for _ in range(repeats):
                run.agent.update(run.signals.label(batch))
            run.agent.metrics()  # which waits for the device
        seconds.append(time.perf_counter() - began)
    return f"{seconds[0] / seconds[1]:.1f}x"


def attempt(check, *arguments):
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            return check(*arguments), None
    except Exception as error:
        print(f"{arguments[0]}, {check.__name__}:", traceback.format_exc(), file=sys.stderr)
        return "FAILED", f"{arguments[0]}, {check.__name__}: {type(error).__name__}: {error}"


def check_agent(agent, folder, device):
    torch.set_num_threads(1)
    Path(folder, agent).mkdir()
    with contextlib.chdir(Path(folder, agent)):
        row = [attempt(globals()[name], agent, setting(agent, folder), device) for name in CHECKS]
    print(f"{agent}:", *(cell for cell, _ in row), file=sys.stderr)
    return row


def main(device="cuda", agents=None):
    agents = agents.split(",") if agents else [*AGENTS, *COMBINED]
    if device != "cpu" and not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU here. To try the script itself: make gpu-check device=cpu")
    began, workers = time.monotonic(), min(len(agents), len(os.sched_getaffinity(0)), 12)
    with tempfile.TemporaryDirectory() as folder:
        for kind in {kind_for(agent) for agent in agents if agent in OFFLINE}:
            player = [*small("dqn" if kind == "discrete" else "td3"), "buffer.capacity=120", "exploration=random"]
            player = [item for item in player if not item.startswith("exploration.")]
            assert not cli("train", *player, *probe("Noise", action=kind), f"hydra.run.dir={folder}/{kind}").code
        with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:  # Compiling takes the time.
            each = map if workers == 1 else pool.map
            rows = list(each(check_agent, agents, [folder] * len(agents), [device] * len(agents)))
        rows = [[*row, attempt(speed, agent, folder, device)] for agent, row in zip(agents, rows, strict=True)]
    cells = [[agent, *(cell for cell, _ in row)] for agent, row in zip(agents, rows, strict=True)]
    print(Table(["agent", *CHECKS, "speed"], cells).markdown())
    print(
        f"\n{exactness.name_of(torch.device(device))}, PyTorch {torch.__version__}, {time.monotonic() - began:.0f} s."
    )
    print(f"All numbers but the speed are distances from what the CPU learns eagerly, and must be below {TOLERANCE}.")
    failures = [failure for row in rows for _, failure in row if failure]
    print(*failures, sep="\n")
    return len(failures)


if __name__ == "__main__":
    sys.exit(bool(main(**dict(item.split("=", 1) for item in sys.argv[1:]))))
