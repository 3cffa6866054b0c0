"""Longrein against its peers on one core, taking turns lap by lap.

pip install -r benchmarks/requirements.txt
python benchmarks/speed.py [device=cuda] [laps=7] [WORKLOAD ... | to_return]
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from workloads import WORKLOADS

COLUMNS = {"sb3": "Stable-Baselines3", "sbx": "SBX", "rejax": "Rejax", "eager": "Eager", "compiled": "Compiled"}
GOAL, SEEDS, MOST_LAPS = 400, range(3), 100


@contextmanager
def started(contender, workload, device, seed=0):
    """A function that has the contender do one more lap, in a process of its own which inherits this one's core."""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    environment |= {"JAX_PLATFORMS": "cpu"} if device == "cpu" else {}
    command = [sys.executable, Path(__file__).with_name("contenders.py"), contender, workload, device, str(seed)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, env=environment, stderr=log, **pipes) as process,
    ):

        def laps():
            for line in process.stdout:
                yield json.loads(line)
                process.stdin.write("\n")
            log.seek(0)
            sys.exit(f"{contender} failed on {workload}:\n{log.read()[-2000:]}")

        try:
            yield laps().__next__
        finally:
            process.terminate()


def measure(name, device, count):
    """Each contender's last lap of warming up, with the seconds of all of those, and then its timed laps."""
    work, results = WORKLOADS[name], {}
    with ExitStack() as stack:
        contenders = {}
        for who in work.contenders:
            contenders[who] = stack.enter_context(started(who, name, device))
            warm = [contenders[who]() for _ in range(1 if who == "floor" else work.warm_laps)]
            results[who] = [warm[-1] | {"seconds": sum(lap["seconds"] for lap in warm)}]
        for _ in range(count):
            for who, lap in contenders.items():
                results[who].append(lap())
    updates = {who: laps[-1]["updates"] - laps[0]["updates"] for who, laps in results.items() if who != "floor"}
    if len(set(updates.values())) > 1:
        sys.exit(f"The contenders did not make the same number of updates on {name}: {updates}")
    print(name, json.dumps(results), file=sys.stderr)
    return results


def lap_seconds(results, who):
    return statistics.median(lap["seconds"] for lap in results[who][1:])


def ratios(results, first, second, key="seconds"):
    return [a[key] / b["seconds"] for a, b in zip(results[first][1:], results[second][1:], strict=True)]


def speedup(results, first, second):
    """The quotient of the two speeds that the table shows, with half the quartile range of the laps' own ratios."""
    low, middle, high = statistics.quantiles(ratios(results, first, second), method="inclusive")
    return f"{lap_seconds(results, first) / lap_seconds(results, second):.2f}x ±{(high - low) / 2 / middle:.0%}"


def rows(name, results):
    """A line of each of the first two tables."""
    work = WORKLOADS[name]

    def cell(who):
        who = "transformers" if who == "sb3" and work.agent == "dt" else who
        if who not in results:
            return "-"
        speed = work.lap / lap_seconds(results, who)
        shown = f"{speed:,.{0 if speed > 100 else 1 if speed > 10 else 2}f}"
        return shown if who == work.contenders[0] else f"{shown} ({speedup(results, work.contenders[0], who)})"

    compiling = f"{results['compiled'][0]['seconds'] - results['eager'][0]['seconds']:.0f}"
    memory = " / ".join(f"{results[who][-1]['peak_mb']:,.0f}" for who in work.contenders[:-1])
    floors = [ratios(results, "floor", "compiled", key) for key in ("env", "products", "quickest")]
    shares = [f"{statistics.median(floor):.0%}" for floor in floors]
    return [name, *map(cell, COLUMNS)], [name, compiling, memory, *shares]


def to_return(device):
    """From the start of training, compiling included, until a lap's training episodes average the goal."""
    lines = []
    for who in ("sb3", "eager", "compiled"):
        reached = []
        for seed in SEEDS:
            with started(who, "ppo_cartpole", device, seed) as lap:
                laps = [lap()]
                while (laps[-1]["score"] or 0) < GOAL and len(laps) < MOST_LAPS:
                    laps.append(lap())
            seconds, steps = sum(each["seconds"] for each in laps), len(laps) * WORKLOADS["ppo_cartpole"].lap
            reached.append(f"{seconds:.1f} s, {steps // 1000}k steps" if len(laps) < MOST_LAPS else "never")
        lines.append([COLUMNS[who], *reached])
    table([f"ppo_cartpole to a return of {GOAL}", *(f"Seed {seed}" for seed in SEEDS)], *lines)


def table(*lines):
    for line in (lines[0], ["---"] * len(lines[0]), *lines[1:]):
        print("| " + " | ".join(line) + " |")
    print()


def main(arguments):
    settings = {"device": "cpu", "laps": "7"}
    settings |= dict(item.split("=", 1) for item in arguments if "=" in item)
    names = [item for item in arguments if "=" not in item] or [*WORKLOADS, "to_return"]
    if len(settings) > 2 or not set(names) <= {*WORKLOADS, "to_return"} or int(settings["laps"]) < 2:
        sys.exit(f"{__doc__}\nWorkloads: {' '.join(WORKLOADS)}")
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    device, laps = settings["device"], int(settings["laps"])
    measured = {name: measure(name, device, laps) for name in names if name in WORKLOADS}
    if lines := [rows(*item) for item in measured.items()]:
        table(["Steps per second", *COLUMNS.values()], *(speeds for speeds, _ in lines))
        header = ["", "Compiling, s", "Peak MB, in the order above", "Env alone", "Products alone", "with oneDNN"]
        table(header, *(costs for _, costs in lines))
    if "to_return" in names:
        to_return(device)


if __name__ == "__main__":
    main(sys.argv[1:])
