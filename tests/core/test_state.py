import copy
from collections import deque

import numpy as np
import pytest
import torch

from longrein import LongreinError
from longrein.core import randomness
from longrein.core.state import Stateful
from longrein.store import tensor_files


class Part(Stateful):
    def __init__(self):
        self.rng, self.recent, self.counts = np.random.default_rng(0), deque(maxlen=2), {}
        self.tensor, self.scalar = torch.zeros(2), np.float32(0)


def test_attributes_come_back_from_disk_as_they_were(tmp_path):
    part, twin = Part(), Part()
    part.rng.random(3)
    part.recent.extend([1, 2, 3])
    part.counts[(np.int64(1), 2)] = np.arange(3, dtype=np.uint16)
    part.tensor += 1
    part.scalar += 2
    shared = twin.tensor
    tensor_files.save(tmp_path / "part.pt", {"part": part.state_dict()})
    twin.load_state_dict(tensor_files.load(tmp_path / "part.pt")["part"])
    assert twin.rng.random() == copy.deepcopy(part.rng).random()
    assert (twin.recent, twin.recent.maxlen, twin.scalar, type(twin.scalar)) == (deque([2, 3]), 2, 2, np.float32)
    assert (twin.counts[1, 2].tolist(), twin.counts[1, 2].dtype, shared.tolist()) == ([0, 1, 2], np.uint16, [1, 1])


def test_what_was_made_after_the_constructor_keeps_its_kind():
    part, twin = Part(), Part()
    part.counts["late"] = [deque([1], maxlen=3), np.random.default_rng(1)]
    twin.load_state_dict(part.state_dict())
    recent, rng = twin.counts["late"]
    assert (recent.maxlen, rng.random()) == (3, part.counts["late"][1].random())


class Average:
    def __call__(self, value):
        self.value = value


@pytest.mark.parametrize("handle", [object(), Average()])
def test_an_attribute_that_cannot_be_saved_is_named(handle):
    part = Part()
    part.handle = handle
    with pytest.raises(LongreinError, match=r"Part\.handle .*transient"):
        part.state_dict()


def test_streams_share_nothing_across_seeds_or_names():
    seeds = [randomness.seeds(seed, name, 50) for seed in range(3) for name in ("envs", "evaluation")]
    assert len(set(np.ravel(seeds))) == 300
    assert randomness.seeds(0, "envs", 5) == seeds[0][:5]


class Configured(Stateful):
    def __init__(self, *, rate=0.5, limit=3):
        self.rate, self._limit, self.count = rate, limit, 0


def test_a_setting_comes_from_the_constructor_until_it_is_changed():
    first = Configured(rate=0.5, limit=3)
    untouched = first.state_dict()
    first._limit, first.count = 4, 1
    second = Configured(rate=0.1, limit=9)
    second.load_state_dict(first.state_dict())
    assert (second.rate, second._limit, second.count) == (0.1, 4, 1)
    first.load_state_dict(untouched)
    assert (first.rate, first._limit, first.count) == (0.5, 3, 0)
