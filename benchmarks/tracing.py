"""Longrein's own tracing against `torch.compile` with all its guards dropped, on one core.

python benchmarks/tracing.py
"""

import os
from contextlib import ExitStack

from speed import lap_seconds, speedup, started
from workloads import WORKLOADS

COLUMNS = {"torch_compile": "`torch.compile`", "unrewritten": "Ours, without rewrites", "compiled": "Ours"}
NAMES, LAPS = ("ppo_cartpole", "dqn_cartpole", "sac_halfcheetah"), 7

if __name__ == "__main__":
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    print("| Steps per second |", " | ".join(COLUMNS.values()), "|\n" + "|---" * 4 + "|")
    for name in NAMES:
        with ExitStack() as stack:
            contenders = {who: stack.enter_context(started(who, name, "cpu")) for who in COLUMNS}
            results = {who: [[lap() for _ in range(WORKLOADS[name].warm_laps)][-1]] for who, lap in contenders.items()}
            for _ in range(LAPS):
                for who, lap in contenders.items():
                    results[who].append(lap())
        cells = [f"{WORKLOADS[name].lap / lap_seconds(results, who):,.0f}" for who in COLUMNS]
        cells[1:] = [
            f"{cell} ({speedup(results, 'torch_compile', who)})"
            for cell, who in zip(cells[1:], [*COLUMNS][1:], strict=True)
        ]
        print(f"| {name} |", " | ".join(cells), "|", flush=True)
