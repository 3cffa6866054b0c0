"""Keeping an agent's optimisers and target networks in step with edits to its networks."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from longrein.compiler.watching import Structure
from longrein.errors import LongreinError
from longrein.networks import Optimizer, Target
from longrein.networks.mlp import orthogonal
from longrein.networks.torch_optimizer import TorchOptimizer


class NetworkSync:
    """Keeps optimisers and target networks in step with an agent's networks.

    Networks are known by their path from the agent, such as `policy.head`, so that one may be replaced.
    """

    def __init__(self, agent: Any) -> None:
        self._agent = agent
        self.groups: dict[Any, list[list[str | nn.Module]]] = {}  # for each optimiser, the networks of each group
        self.trailed: dict[Target, str] = {}  # for each target network, the path of its online network
        self.intervals: list[tuple[int, Callable[[], None]]] = []
        self.adds_loss = False
        self._structure: Structure | None = None

    def parameters(self, parts: Sequence[str | nn.Module]) -> list[Tensor]:
        found = [operator.attrgetter(part)(self._agent) if isinstance(part, str) else part for part in parts]
        weights = [weight for part in found for weight in ([part] if isinstance(part, Tensor) else part.parameters())]
        return list({id(weight): weight for weight in weights}.values())

    def join_the_encoder(self, module: nn.Module) -> bool:
        """Have the optimiser that trains the encoder train `module` too. False if there is none."""
        for groups in self.groups.values():
            for parts in groups:
                if "policy" in parts or "policy.encoder" in parts:
                    parts.append(module)
                    self._structure = None
                    return True
        return False

    def follow_edits(self) -> None:
        if self._structure and not self._structure.has_changed():
            return
        names = {id(part): name for name, part in vars(self._agent).items() if isinstance(part, nn.Module)}
        for parts in (parts for groups in self.groups.values() for parts in groups):
            parts[:] = [names.get(id(part), part) for part in parts]
        for optimizer in self._own(Optimizer, TorchOptimizer):
            optimizer.hold([*map(self.parameters, self.groups[optimizer])] if optimizer in self.groups else None)
        for target in self._own(Target):
            if target in self.trailed:
                target.track(operator.attrgetter(self.trailed[target])(self._agent))
        self._structure = Structure(self._agent)

    def finish_building(self) -> None:
        """Copy each online network to its target, once all of the agent's constructors have run."""
        self.follow_edits()
        for target in self.trailed:
            target.follow(1.0)

    def reset(self, network: nn.Module) -> None:
        if not isinstance(network, nn.Module):
            raise LongreinError(f"reinitialize takes networks and layers, not a {type(network).__name__}.")
        self.follow_edits()
        network.apply(_start_over)
        # A layer of the batched critics has its weights registered with them.
        named = [getattr(module, name, None) for module in network.modules() for name in ("weight", "bias")]
        tensors = [*network.parameters(), *network.buffers(), *(each for each in named if isinstance(each, Tensor))]
        if (
            ranks := self._agent.context.world
        ).is_connected:  # Each rank has drawn other weights, so all take rank 0's.
            for tensor in filter(torch.is_floating_point, tensors):
                tensor.detach().copy_(ranks.stack(tensor)[0])
        for optimizer in self._own(Optimizer, TorchOptimizer):
            optimizer.restart(tensors)
        for optimizer in self._own(torch.optim.Optimizer):
            for tensor in tensors:
                optimizer.state.pop(tensor, None)
        for target in self._own(Target):
            target.catch_up(tensors)

    def learning_rate(self) -> float | None:
        """The present rate of the agent's first optimiser."""
        ours, others = self._own(Optimizer, TorchOptimizer), self._own(torch.optim.Optimizer)
        return ours[0].lr if ours else float(others[0].param_groups[0]["lr"]) if others else None

    def do_what_is_due(self, before: int, after: int) -> None:
        for interval, work in self.intervals:
            if before // interval != after // interval:
                work()

    def _own(self, *kinds: type) -> list[Any]:
        return [part for part in vars(self._agent).values() if isinstance(part, kinds)]


def _start_over(module: Any) -> None:
    reset = getattr(module, "reset_parameters", None) or getattr(module, "_reset_parameters", None)
    if reset:
        reset()
    elif not isinstance(module, nn.ParameterList):  # The batched critics' layers reset the weights in these lists.
        for name, weight in module.named_parameters(recurse=False):
            if weight.requires_grad:
                raise LongreinError(
                    f"{type(module).__name__}.{name} cannot be drawn anew. Give that class reset_parameters."
                )
    if hasattr(module, "orthogonal_gain"):
        orthogonal(module, module.orthogonal_gain)
