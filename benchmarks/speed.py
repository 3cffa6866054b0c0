"""Longrein against its peers, interleaved, on one core.

pip install -r benchmarks/requirements.txt
python benchmarks/speed.py [device=cuda] [repeats=3] [WORKLOAD ...]
"""

import collections
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from workloads import WORKLOADS


def measure(contender, workload, device, cache):
    """In a process of its own, which inherits this one's single core."""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "XDG_CACHE_HOME": cache}
    environment |= {"JAX_PLATFORMS": "cpu"} if device == "cpu" else {}
    command = [sys.executable, Path(__file__).with_name("contenders.py"), contender, workload, device]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{contender} failed on {workload}:\n{done.stderr[-2000:]}")
    print(f"{workload} {contender} {done.stdout}", end="", file=sys.stderr)
    return json.loads(done.stdout)


def rows(name, results):
    """A line of each table. The first peer is the yardstick."""
    work = WORKLOADS[name]

    def median(contender, key):
        return statistics.median(result[key] for result in results[contender])

    def cell(contender):
        if contender not in results:
            return "-"
        seconds = median(contender, "seconds")
        speed = f"{work.timed / seconds:,.{0 if work.timed / seconds > 100 else 1}f}"
        return f"{speed} ({median(peer, 'seconds') / seconds:.2f}x)" if contender != peer else speed

    peer = work.contenders[0]
    counts = {contender: median(contender, "updates") for contender in work.contenders[:-1]}
    if len(set(counts.values())) > 1:
        sys.exit(f"The contenders did not make the same number of updates on {name}: {counts}")
    cold, *cached = (result["warm_seconds"] - median("eager", "warm_seconds") for result in results["compiled"])
    compiling = f"{cold:.0f} / {statistics.median(cached):.0f}" if cached else f"{cold:.0f} / -"
    memory = " / ".join(f"{median(who, 'peak_mb'):,.0f}" for who in work.contenders[:-1])
    shares = [f"{median('floor', part) / median('compiled', 'seconds'):.0%}" for part in ("env", "products")]
    return [name, *map(cell, (peer, "sbx", "eager", "compiled"))], [name, compiling, memory, *shares]


def table(*lines):
    for line in (lines[0], ["---"] * len(lines[0]), *lines[1:]):
        print("| " + " | ".join(line) + " |")
    print()


def main(arguments):
    settings = {"device": "cpu", "repeats": "3"} | dict(item.split("=", 1) for item in arguments if "=" in item)
    names = [item for item in arguments if "=" not in item] or list(WORKLOADS)
    if len(settings) > 2 or not set(names) <= set(WORKLOADS):
        sys.exit(f"{__doc__}\nWorkloads: {' '.join(WORKLOADS)}")
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    results = {name: collections.defaultdict(list) for name in names}
    with tempfile.TemporaryDirectory() as cache:  # so that the first repeat compiles from nothing
        for repeat in range(int(settings["repeats"])):
            for name in names:
                for contender in WORKLOADS[name].contenders[: -1 if repeat else None]:
                    results[name][contender].append(measure(contender, name, settings["device"], cache))
    speeds, costs = zip(*(rows(name, results[name]) for name in names), strict=True)
    table(["Steps per second", "Peer", "SBX", "Longrein, eager", "Longrein, compiled"], *speeds)
    table(["", "Compiling, s: cold / cached", "Peak MB, in the order above", "Env alone", "Products alone"], *costs)


if __name__ == "__main__":
    main(sys.argv[1:])
