"""One of two ranks, which learns from half of each batch beside a single process that learns from all of it."""

import contextlib
import pickle
import traceback
from pathlib import Path
from unittest import mock

import torch
from helpers import checked
from torch import distributed

from longrein.assembly.building import build
from longrein.core import tree, world
from longrein.core.component import Component


def main(rank, cases):
    distributed.init_process_group("gloo", init_method=Path("store").resolve().as_uri(), rank=rank, world_size=2)
    results = {}
    # The same noise for every sample does not depend on where in a batch it is.
    with mock.patch.object(Component, "noise", lambda self, *shape: torch.full(shape, 0.3)):
        for name, overrides in cases.items():
            try:
                results[name] = compare(world.World(rank, 2, is_connected=True), checked(overrides))
            except Exception:
                Path(f"rank{rank}").write_bytes(pickle.dumps(f"{name}: {traceback.format_exc()}"))
                raise
    Path(f"rank{rank}").write_bytes(pickle.dumps(results))


def compare(ranks, config):
    """All learned tensors at the start, after the single process's updates, and after the rank's."""
    whole = build(config)
    with world.entered(ranks):
        half = build(config | {"processes": 2})
    before, (single,), (shared,) = learned(whole), whole.learners.values(), half.learners.values()
    with contextlib.closing(whole.source), contextlib.closing(half.source):
        while whole.clock.step < whole.clock.total:
            for _, steps in whole.source.experience():
                single.observe(steps := list(steps))
                half.clock.advance(whole.clock.step - half.clock.step)
                with world.entered(ranks):
                    for step in steps:  # Each rank loads all of a dataset.
                        shared.show(step if config["dataset"] else step.rows(slice(ranks.rank, None, 2)))
            for batch in single.buffer.batches():
                single.learn(batch)
                with world.entered(ranks):
                    shared.learn(half_of(batch, ranks.rank))
    return before, learned(whole), learned(half)


def half_of(batch, rank):
    parts = {name: part for name, part in batch._asdict().items() if not isinstance(part, (bool, type(None)))}
    return batch._replace(**tree.apply(lambda leaf: leaf[rank::2], parts))


def learned(experiment):
    signals = [module for each in experiment.signals.by_name.values() for module in vars(each).values()]
    tensors = [weight for each in signals if isinstance(each, torch.nn.Module) for weight in each.state_dict().values()]
    tensors = [each for each in tensors if isinstance(each, torch.Tensor)]
    tensors += [*experiment.learned_tensors().values(), experiment.agent.context.heads.unit]
    return torch.cat([each.detach().double().flatten() for each in tensors])
