"""A contender's side of the benchmark. It reports each lap as a line of JSON, and waits for a line to go on."""

import json
import resource
import sys
import time

import torch

CONTENDER, WORKLOAD, DEVICE, SEED = sys.argv[1:]


def now():
    """CPU time, or with a GPU the time on the wall."""
    if DEVICE == "cpu":
        return time.process_time()
    torch.cuda.synchronize()
    return time.perf_counter()


class Laps:
    began = 0.0

    @classmethod
    def start(cls):
        cls.began = now()

    @classmethod
    def report(cls, **facts):
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(json.dumps({"seconds": now() - cls.began, "peak_mb": peak} | facts), file=sys.__stdout__, flush=True)
        if not sys.stdin.readline():
            raise KeyboardInterrupt
        cls.start()
