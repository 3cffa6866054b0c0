"""What no harness can save: the env's steps and the matrix products, each timed alone."""

import collections
import functools

import numpy as np
import torch
from laps import DEVICE, Laps, now
from ours import longrein_overrides, recipe
from torch.utils._python_dispatch import TorchDispatchMode

import longrein
from longrein import loop


class _Products(TorchDispatchMode):
    """Counts matrix products and convolutions by their shapes, and keeps an example of each."""

    def __init__(self):
        super().__init__()
        self.counts, self.examples = collections.Counter(), {}

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function._opname in ("mm", "addmm", "bmm", "baddbmm", "linear", "convolution", "convolution_backward"):
            key = (function, *((item.shape, item.stride()) for item in args if isinstance(item, torch.Tensor)))
            self.counts[key] += 1
            self.examples[key] = args
        return function(*args, **kwargs or {})


def time_floor(work, scratch):
    """What the env alone needs for a lap, and the matrix products alone: by PyTorch's default routines, and each by
    the quicker of that and oneDNN's."""
    experiment, warm = longrein.build(longrein_overrides(work, scratch)), work.warm_laps * work.lap
    clock, watched = experiment.clock, work.num_envs * work.rollout if work.agent == "ppo" else 12
    loop.train(experiment, lambda: clock.step < warm)
    with _Products() as products:
        loop.train(experiment, lambda: clock.step < warm + watched)
    ways = {key: _ways(key[0], *example) for key, example in products.examples.items()}
    while True:
        with torch.inference_mode():
            times = [[count * _seconds(way, 5) for way in ways[key]] for key, count in products.counts.items()]
        scale = work.lap / watched
        default, quickest = sum(each[0] for each in times) * scale, sum(map(min, times)) * scale
        Laps.report(env=_env_seconds(work), products=default, quickest=quickest)


def _ways(function, *operands):
    ways = [lambda: function(*operands)]
    if DEVICE == "cpu" and function._opname.endswith("mm"):
        left, right = (matrix.reshape(-1, *matrix.shape[-2:]) for matrix in operands[-2:])
        pairs = list(zip(left.contiguous(), right.mT.contiguous(), strict=True))
        ways.append(lambda: [torch.ops.mkldnn._linear_pointwise(*pair, None, "none", [], "") for pair in pairs])
    return ways


def _env_seconds(work):
    if work.agent == "dt" or work.tensor:  # A tensor env is a part of the compiled program.
        return 0.0
    env, count = _env_alone(work), work.num_envs if work.batched else 1
    actions = iter([np.array([env.single_action_space.sample() for _ in range(count)])] * 200) if work.batched else None
    actions = actions or iter([env.action_space.sample() for _ in range(200)])

    def step():
        _, _, terminated, truncated, _ = env.step(next(actions))
        if not work.batched and (terminated or truncated):
            env.reset()

    return _seconds(step, 200) * work.lap / count


@functools.cache
def _env_alone(work):
    env = recipe(work, work.batched).make_batched(work.num_envs, 0) if work.batched else recipe(work).make()
    env.reset()
    return env


def _seconds(action, repeats):
    began = now()
    for _ in range(repeats):
        action()
    return (now() - began) / repeats
