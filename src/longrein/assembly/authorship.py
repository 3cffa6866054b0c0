"""Whether a run has code of the user's that could edit its networks."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn

from longrein.compiler.streamlining import streamlined
from longrein.compiler.watching import has_global_hooks, hook_count, without_edits
from longrein.loop import Experiment
from longrein.networks.torch_optimizer import TorchOptimizer

_KNOWN = {"longrein", "torch", *sys.stdlib_module_names}


@contextmanager
def trusting_stock_parts(experiment: Experiment) -> Iterator[None]:
    """A block in which a run that is all stock is spared the cost of allowing for edits and hooks."""
    if not is_all_stock(experiment):
        yield
        return
    with without_edits(), streamlined(_held(experiment, nn.Module)):
        yield


def is_all_stock(experiment: Experiment) -> bool:
    """Envs and loggers do not count, since they are never handed the agent."""
    components, networks = experiment.components().values(), _held(experiment, nn.Module)
    if has_global_hooks() or any(map(hook_count, networks)) or _held(experiment, TorchOptimizer):
        return False
    parts = [*components, experiment.agent.context.network, *(layer for each in networks for layer in each.modules())]
    return all(map(_is_stock, {cls for part in parts for cls in type(part).__mro__}))


def _held(experiment: Experiment, kind: type) -> list[Any]:
    components = experiment.components().values()
    return [value for component in components for value in vars(component).values() if isinstance(value, kind)]


def _is_stock(cls: type) -> bool:
    """Not if one of its methods was swapped for the user's."""
    methods: list[Any] = [*filter(inspect.isfunction, vars(cls).values())]
    methods += filter(inspect.isfunction, [*map(inspect.unwrap, methods)])
    modules = [cls.__module__, *(method.__globals__["__name__"] for method in methods)]
    return all(module.partition(".")[0] in _KNOWN for module in modules)
