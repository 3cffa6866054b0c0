"""Checks that a run's losses and weights are sound, and the digest by which weights are compared."""

import hashlib
from collections.abc import Mapping

import torch
from torch import nn

from longrein.errors import LongreinError, NonFiniteError
from longrein.loop import Experiment


def settle(experiment: Experiment) -> None:
    """Read the values that are still on the device. This raises if a step is faulty or a loss is not finite."""
    experiment.source.settle()
    for component in experiment.components().values():
        component.logged.settle()


def require_healthy(experiment: Experiment) -> None:
    """Raise if a loss or a weight is not finite."""
    settle(experiment)
    for name, tensor in experiment.learned_tensors().items():
        if not torch.isfinite(tensor).all():
            raise NonFiniteError(f"The agent's {name} is not finite. Try a lower learning rate.")


def require_same_weights(experiment: Experiment) -> None:
    """Raise if the networks of the run's processes have drifted apart."""
    world = experiment.agent.context.world
    if world.is_connected:
        signals = experiment.signals.by_name.values()
        networks = nn.ModuleList(
            part for each in signals for part in vars(each).values() if isinstance(part, nn.Module)
        )
        digests = digest(experiment.learned_tensors()), digest(dict(networks.named_parameters()))
        if len(set(world.gather(digests))) > 1:
            raise LongreinError(
                "The processes' networks are no longer the same. A part of your own must change weights and "
                "statistics only through Longrein's optimiser, or by values from context.world.mean."
            )


def digest(tensors: Mapping[str, torch.Tensor]) -> str:
    hashed = hashlib.sha256()
    for name in sorted(tensors):
        hashed.update(tensors[name].detach().cpu().numpy().tobytes())
    return hashed.hexdigest()
