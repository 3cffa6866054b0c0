"""What checking an env's results costs, as a share of the cheapest training step: PPO on CartPole.

The checks are timed on their own, since two whole runs differ by more than they cost.
"""

import time
import timeit

import numpy as np

import longrein
from longrein import loop
from longrein.envs import checking


def microseconds(function):
    return min(timeit.repeat(function, number=20_000, repeat=5)) / 20_000 * 1e6


def main():
    for compiled in ("false", "true"):
        run = longrein.build([f"compile={compiled}", "threads=1"])
        loop.train(run, lambda run=run: run.clock.step < 2048)
        began = time.process_time()
        loop.train(run, lambda run=run: run.clock.step < 2048 + 20_480)
        step = (time.process_time() - began) / 20_480 * 1e6
        checks = cost_of_checks(run.env_spaces, run.source.observation)
        print(f"compile={compiled}: checks take {checks:.2f} of {step:.1f} microseconds a step, {checks / step:.1%}")


def cost_of_checks(spaces, batch):
    """For each env's step, beyond making the same call and the same copy unchecked."""
    row, inspect, times = batch[0].copy(), checking.Inspector(spaces, print), np.zeros(len(batch))

    def step(action):
        return row, 1.0, False, False, info

    def checked():
        checking.put_checked(batch, 0, checking.call_step(step, 0)[0], spaces.layout)

    def unchecked():
        batch[0] = step(0)[0]

    info = {}
    return microseconds(checked) - microseconds(unchecked) + microseconds(lambda: inspect(batch, times)) / len(batch)


if __name__ == "__main__":
    main()
