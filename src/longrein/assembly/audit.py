"""The check that an experiment's optimisers hold the right parameters."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from torch import nn

from longrein.core.state import Stateful
from longrein.core.state.blueprint import Blueprint, dotted
from longrein.errors import ConfigError
from longrein.networks import Optimizer

log = logging.getLogger(__name__)


def audit(components: Mapping[str, Stateful]) -> None:
    """Raise if optimisers wrongly share a parameter, and warn about parameters that none of them trains.

    `components` are keyed by their metric prefix.
    """
    names: dict[int, str] = {}
    found: dict[int, tuple[str, Any]] = {}
    for prefix, component in components.items():
        for place, value in Blueprint.of(component).visible.items():
            if isinstance(value, nn.Parameter) and value.requires_grad:
                names.setdefault(id(value), f"{prefix}.{dotted(place)}")
        for name, optimizer in optimizers(prefix, component):
            found.setdefault(id(optimizer), (name, optimizer))
    holders = defaultdict(list)
    for name, optimizer in found.values():
        for weight in (weight for group in optimizer.param_groups for weight in group["params"]):
            holders[id(weight)].append((name, optimizer))
    for key, held_by in holders.items():  # PyTorch's optimisers can share a weight, but ours moves its storage.
        if len(held_by) > 1 and any(isinstance(optimizer, Optimizer) for _, optimizer in held_by):
            both = " and ".join(name for name, _ in held_by)
            raise ConfigError(f"{names.get(key, 'A parameter')} is held by {both}. Give it to one optimiser only.")
    if idle := [name for key, name in names.items() if key not in holders]:
        more = f" and {len(idle) - 4} more" if len(idle) > 4 else ""
        log.warning(
            f"No optimiser holds {', '.join(idle[:4])}{more}, so nothing "
            "will train that. Use self.trained(network), an Optimizer of your own, or requires_grad_(False)."
        )


def optimizers(prefix: str, owner: Stateful) -> Iterator[tuple[str, Any]]:
    for place, value in Blueprint.of(owner).visible.items():
        if hasattr(value, "param_groups"):
            yield f"{prefix}.{dotted(place)}", value
        elif isinstance(value, Stateful) and not hasattr(value, "is_the_whole"):
            yield from optimizers(f"{prefix}.{dotted(place)}", value)
