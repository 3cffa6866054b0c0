"""Whether a run has code of the user's that could edit its networks."""

import inspect
import sys
from typing import Any

from torch import nn

from longrein.compiler.watching import hook_count
from longrein.loop import Experiment
from longrein.networks.torch_optimizer import TorchOptimizer

_KNOWN = {"longrein", "torch", *sys.stdlib_module_names}


def is_all_stock(experiment: Experiment) -> bool:
    """Envs and loggers do not count, since they are never handed the agent."""
    components = experiment.components().values()
    held = [value for component in components for value in vars(component).values()]
    networks = [value for value in held if isinstance(value, nn.Module)]
    if any(map(hook_count, networks)) or any(isinstance(value, TorchOptimizer) for value in held):
        return False
    parts = [*components, experiment.agent.context.network, *(layer for each in networks for layer in each.modules())]
    return all(map(_is_stock, {cls for part in parts for cls in type(part).__mro__}))


def _is_stock(cls: type) -> bool:
    """Not if one of its methods was swapped for the user's."""
    methods: list[Any] = [*filter(inspect.isfunction, vars(cls).values())]
    methods += filter(inspect.isfunction, [*map(inspect.unwrap, methods)])
    modules = [cls.__module__, *(method.__globals__["__name__"] for method in methods)]
    return all(module.partition(".")[0] in _KNOWN for module in modules)
