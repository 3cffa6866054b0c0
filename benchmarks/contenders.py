"""One contender on one workload, in this process.

python benchmarks/contenders.py CONTENDER WORKLOAD DEVICE SEED
"""

import contextlib
import functools
import sys
import tempfile

import torch
from floor import time_floor
from laps import CONTENDER, WORKLOAD, Laps
from ours import time_longrein, time_torch_compile, time_unrewritten
from peers import time_peer, time_rejax, time_transformers
from workloads import WORKLOADS

CONTENDERS = {
    "sb3": lambda work, scratch: time_peer(work, "stable_baselines3"),
    "sbx": lambda work, scratch: time_peer(work, "sbx"),
    "rejax": lambda work, scratch: time_rejax(work),
    "transformers": lambda work, scratch: time_transformers(work),
    "eager": functools.partial(time_longrein, compile=False),
    "compiled": functools.partial(time_longrein, compile=True),
    "unrewritten": time_unrewritten,
    "torch_compile": time_torch_compile,
    "floor": time_floor,
}

if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
        Laps.start()
        with contextlib.suppress(KeyboardInterrupt):
            CONTENDERS[CONTENDER](WORKLOADS[WORKLOAD], scratch)
