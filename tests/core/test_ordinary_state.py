"""A component's ordinary Python state resumes exactly, or is an error at the first save that meets it."""

import functools
import itertools
import random
from collections import Counter, OrderedDict, defaultdict, deque
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete
from helpers import context
from torch import nn

from longrein import LongreinError
from longrein.core.moments import RunningMoments
from longrein.core.state import Stateful
from longrein.networks import Optimizer
from longrein.store import tensor_files

# A constructor's code, and that of a turn. `out` is what the turn gives, and `n` counts the turns from 1.
EXACT = {
    "method": ("s.f = s.early", "s.f = s.late if n == 2 else s.f; out = s.f()"),
    "late method": ("", "s.f = s.late if n == 1 else s.f; out = s.f()"),
    "chosen function": ("s.all = [abs, np.exp]; s.f = s.all[0]", "s.f = s.all[1] if n == 2 else s.f; out = s.f(1)"),
    "view": ("s.table = np.zeros((2, 2)); s.row = s.table[0]", "s.table += 1; out = s.row[0]"),
    "late view": ("s.table = np.zeros((3, 2))", "s.row = s.table[:, 1] if n == 2 else vars(s).get('row', [0]); s.table += n; out = s.row[0]"),
    "view of a late array": ("s.a = s.b = None", "s.a, s.b = (lambda a: (a[1:], a[::-1]))(np.zeros(3)) if n == 1 else (s.a, s.b); s.a += n; out = s.b[0]"),
    "late tensor view": ("s.t = torch.zeros(4); s.v = None", "s.v = s.t[2:] if n == 1 else s.v; s.t += n; out = s.v[0]"),
    "view of a weight": ("s.net = nn.Linear(2, 1); s.v = None", "s.v = s.net.weight.detach()[0] if n == 1 else s.v; s.net.weight.data += 1; out = s.v[0]"),
    "tensor over an array": ("s.a = np.zeros(2); s.t = torch.from_numpy(s.a)", "s.a += 1; out = s.t[0]"),
    "alias": ("s.a = s.b = []", "s.a.append(1); out = len(s.b)"),
    "late alias": ("s.a, s.b = [], []", "s.b = s.a if n == 2 else s.b; s.a.append(1); out = len(s.b)"),
    "alias of a late list": ("s.a = s.b = None", "s.a = s.b = [] if n == 1 else s.a; s.a.append(1); out = len(s.b)"),
    "kept alias of a late list": ("s.d = {}", "s.d = s.d or dict.fromkeys('ab', []); s.d['a'].append(1); out = len(s.d['b'])"),
    "broken alias": ("s.a = s.b = torch.zeros(1)", "s.a = s.a + 1; out = s.a - s.b"),
    "swapped arrays": ("s.a, s.b = np.zeros(1), np.ones(1); s.first = s.a[:]", "s.a, s.b = s.b, s.a; s.a += n; out = s.first[0]"),
    "swapped networks": ("s.a, s.b = nn.Linear(1, 1), nn.Linear(1, 1); s.o = torch.optim.Adam(s.a.parameters())", "s.a, s.b = s.b, s.a; s.o.zero_grad(); (s.a.bias * s.b.bias * n).backward(); s.o.step(); out = s.a.bias"),
    "fresh network": ("s.net = nn.Linear(1, 1); s.o = Optimizer(context(), s.net.parameters(), 0.1)", "if n == 2: s.net = nn.Linear(1, 1); s.o = Optimizer(context(), s.net.parameters(), 0.1)\ns.o.minimize(s.net(torch.ones(1)).square().sum()); out = s.net.bias"),
    "record": ("s.r = np.zeros(1, [('count', int), ('sum', float, 2)])", "s.r['count'] += 1; s.r = s.r.copy(); out = s.r['count'][0]"),
    "column order": ("s.a = None", "s.a = np.ones((2, 3)).T if n == 1 else s.a; out = s.a.strides[0]"),
    "growing array": ("s.a = np.zeros(1)", "s.a = np.append(s.a, n); out = s.a.sum()"),
    "other dtype": ("s.a = np.zeros(1, int)", "s.a = s.a + 0.25; out = s.a[0]"),
    "late attribute": ("", "s.total = getattr(s, 'total', 0) + n; out = s.total"),
    "deleted attribute": ("s.warming = True", "vars(s).pop('warming', None) if n == 2 else None; out = hasattr(s, 'warming')"),
    "late counter": ("s.c = None", "s.c = s.c or Counter(); s.c[n] += 1; out = s.c.total()"),
    "late ordered dict": ("s.d = None", "s.d = s.d or OrderedDict(a=1, b=2); s.d.move_to_end(next(iter(s.d))); out = next(iter(s.d.values()))"),
    "late defaultdict": ("s.d = None", "s.d = s.d or defaultdict(list); s.d[n].append(1); out = len(s.d)"),
    "made on demand": ("s.d = defaultdict(RunningMoments)", "s.d[n % 2].add(np.array([n])); out = s.d[1].mean"),
    "nested": ("s.d = {'a': (deque([1], 2), {3})}", "s.d['a'][0].append(n); s.d['a'][1].add(n); out = sum(s.d['a'][0]) + len(s.d['a'][1])"),
    "slot": ("s.slot = 0", "s.slot += 1; out = s.slot"),
    "on the class": ("type(s).tally = [0]", "s.tally[0] += 1; out = s.tally[0]"),
    "on a network": ("s.net = nn.Sequential(nn.Dropout(0.0)); s.net.seen = []", "s.net[0].p += 0.1; s.net.seen.append(n); out = s.net[0].p + len(s.net.seen)"),
    "late on a network": ("s.net = nn.Sequential(nn.ReLU())", "s.net[0].x = getattr(s.net[0], 'x', 0) + 1; out = s.net[0].x"),
    "in an object on a network": ("s.net = nn.ReLU(); s.net.helper = Helper()", "s.net.helper.count += 1; out = s.net.helper.count"),
    "mode": ("s.net = nn.Linear(1, 1)", "s.net.eval().requires_grad_(False) if n == 2 else None; out = s.net.training + s.net.bias.requires_grad"),
    "gathered gradients": ("s.net = nn.Linear(1, 1)", "s.net.bias.sum().backward(); out = s.net.bias.grad"),
    "closure": ("s.f = counter()", "out = s.f()"),
    "partial": ("s.f = functools.partial(lambda seen: seen.append(1) or len(seen), [])", "out = s.f()"),
    "bound generator": ("s.f = np.random.default_rng(0).normal", "out = s.f()"),
    "global generator": ("s.f, s.g = np.random.rand, random.random", "s.f(), s.g(); out = n"),
    "spawned generators": ("s.rng = np.random.default_rng(0)", "out = s.rng.spawn(1)[0].random()"),
    "method of a helper": ("s.f = Saving().step", "out = s.f()"),
    "default argument": ("s.f = lambda seen=[]: seen.append(1) or len(seen)", "out = s.f()"),
    "space": ("s.space = Discrete(10**6, seed=0)", "out = s.space.sample()"),
}  # fmt: skip
REFUSED = {
    "lazy network": ("s.x = None", "s.x = s.x or nn.Linear(1, 1)"),
    "late parameter": ("", "s.x = nn.Parameter(torch.zeros(1))"),
    "wider network": ("s.x = nn.Linear(1, 1)", "s.x = nn.Linear(1, 2)"),
    "added layer": ("s.x = nn.Sequential()", "s.x.append(nn.ReLU())"),
    "one more network": ("s.x = [nn.Linear(1, 1)]", "s.x.append(nn.Linear(1, 1))"),
    "old network kept": ("s.x = nn.Linear(1, 1); s.y = None", "s.y, s.x = s.x, nn.Linear(1, 1)"),
    "orphaned optimiser": ("s.net = nn.Linear(1, 1); s.x = torch.optim.SGD(s.net.parameters())", "s.net = nn.Linear(1, 1)"),
    "late hook": ("s.x = nn.Linear(1, 1)", "s.x.register_forward_hook(print)"),
    "late hook on a weight": ("s.x = nn.Linear(1, 1)", "s.x.weight.register_hook(print)"),
    "late function": ("s.x = abs", "s.x = lambda value: value + n"),
    "other path": ("s.x = Path('a')", "s.x = Path('b')"),
    "object": ("s.x = SimpleNamespace(count=0)", "s.x.count += 1"),
    "iterator": ("s.x = itertools.count()", "next(s.x)"),
    "bound iterator": ("s.x = iter(range(9)).__next__", "s.x()"),
    "Python's generator": ("s.x = random.Random(0).random", "s.x()"),
    "masked array": ("s.x = None", "s.x = np.ma.masked_array([1, 2], [0, 1])"),
    "late defaultdict of a lambda": ("s.x = None", "s.x = defaultdict(lambda: 1)"),
    "late tensor over an array": ("s.a = np.zeros(2)", "s.x = torch.from_numpy(s.a)"),
}  # fmt: skip


class Helper:
    def __init__(self):
        self.count = 0


class Saving(Helper):
    def step(self):
        self.count += 1
        return self.count

    def state_dict(self):
        return dict(vars(self))

    def load_state_dict(self, state):
        self.count = state["count"]


def counter():
    count = 0

    def call():
        nonlocal count
        count += 1
        return count

    return call


NAMES = [functools, itertools, random, Counter, OrderedDict, defaultdict, deque, Path, SimpleNamespace, Discrete]
NAMES += [context, RunningMoments, Optimizer, Helper, Saving, counter]
SCOPE = {each.__name__: each for each in NAMES} | {"np": np, "torch": torch, "nn": nn}


def part(constructor, turn):
    """An instance of a class of its own, as each process has one."""

    class Part(Stateful):
        __slots__ = ("slot",)

        def __init__(self):
            torch.manual_seed(0)
            exec(constructor, SCOPE | {"s": self})

        def early(self):
            return 1

        def late(self):
            return 2

        def turn(self, n):
            torch.manual_seed(n)
            exec(turn, names := SCOPE | {"s": self, "n": n})
            return float(torch.as_tensor(names.get("out", 0)).detach())

    return Part()


@pytest.mark.parametrize("kind", EXACT)
def test_it_resumes_exactly_at_every_turn(kind):
    whole, resumed = part(*EXACT[kind]), part(*EXACT[kind])
    for n in range(1, 6):
        tensor_files.save(Path("state.pt"), {"part": resumed.state_dict()})
        resumed = part(*EXACT[kind])
        resumed.load_state_dict(tensor_files.load(Path("state.pt"))["part"])
        assert resumed.turn(n) == whole.turn(n), n


@pytest.mark.parametrize("kind", REFUSED)
def test_or_the_first_save_names_it(kind):
    odd = part(*REFUSED[kind])
    odd.turn(1)
    with pytest.raises(LongreinError, match=r"Part\.[xy]\b.*transient"):
        odd.state_dict()


class Lazy(Stateful):
    def __init__(self):
        self.network = None

    def load_state_dict(self, state):
        self.network = state["network"] and nn.Linear(1, 1)
        super().load_state_dict(state)


def test_a_class_may_make_a_late_network_in_its_own_loading():
    first, second = Lazy(), Lazy()
    first.network = nn.Linear(1, 1)
    second.load_state_dict(first.state_dict())
    assert second.network.bias == first.network.bias


def test_state_can_be_loaded_into_an_object_that_has_gone_on():
    used = part("s.seen = []", "s.seen.append(n); s.last = n; out = len(s.seen)")
    tensor_files.save(Path("state.pt"), {"part": used.state_dict()})
    used.turn(1)
    used.load_state_dict(tensor_files.load(Path("state.pt"))["part"])
    assert used.seen == [] and not hasattr(used, "last")
