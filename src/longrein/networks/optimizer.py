"""A gradient step that can be part of a pure tensor step."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor, nn

from longrein.compiler import kernels
from longrein.core.component import Context
from longrein.core.state import Stateful
from longrein.networks import norms


class Optimizer(Stateful):
    """Adam with gradient clipping and decoupled weight decay, which gives the same steps as `torch.optim.AdamW`.

    It is faster on small networks, can be part of a pure step, and takes a schedule as `lr`. As in `torch.optim`,
    `parameters` may be groups with an `lr` of their own. One that is frozen, or that a loss does not reach, stays as it
    is.

    The parameters become views of one flat tensor. So they must be on their device already, and can belong to one
    optimiser only. Gradients never reach `.grad`. They are averaged over the run's processes before they are clipped.
    """

    transient = (
        "layout",
        "_runs",
        "_at_rest",
        "_parameters",
        "_rates",
        "_rate_of",
        "_flat",
        "_bounds",
        "_one",
        "_max_norm",
        "_kernels",
        "_betas",
        "_world",
        "rate_factor",
    )

    # For each parameter, the step count at its last restart. It is None until the first restart.
    births: Tensor | None = None
    rate_factor: Tensor | None = None  # It multiplies every learning rate. Whoever sets it also saves it.

    def __init__(
        self,
        context: Context,
        parameters: Iterable[Tensor] | Iterable[Mapping[str, Any]],
        lr: float | str,
        max_grad_norm: float | None = None,
        weight_decay: float = 0.0,
        eps: float = 1e-8,
        beta1: float = 0.9,
    ) -> None:
        groups, self._world = as_groups(parameters, lr), context.world
        self._kernels = kernels.PUBLIC if context.compile else kernels.best(context.device)
        rates = {rate: context.scheduled(rate) for _, rate in groups}
        self._rates = [rates[rate] for _, rate in groups]
        # Tensors, because PyTorch would convert a Python number anew in every step.
        self._one = torch.ones((), device=context.device)
        self._max_norm = None if max_grad_norm is None else self._one * max_grad_norm
        self.weight_decay, self.eps, self._betas = weight_decay, eps, (beta1, 0.999)
        self.count = torch.zeros((), device=context.device)
        self.mean = self.square = self._flat = torch.zeros(0)
        self._parameters: tuple[Tensor, ...] = ()
        self._bounds = [0]
        self._runs: list[tuple[int, int]] = []  # ranges of parameters with the same rate and step count
        # Frozen parameters whose moments are zero. Without decay, a step leaves them as they are at no cost.
        self._at_rest: frozenset[int] = frozenset()
        self.layout: list[Any] = []  # A compiled step is traced again when this changes.
        self.hold([weights for weights, _ in groups])

    @property
    def param_groups(self) -> list[Mapping[str, Any]]:
        """All parameters as one read-only group, in the form of `torch.optim`. It has no learning rate."""
        return [MappingProxyType({"params": list(self._parameters)})]

    @property
    def lr(self) -> float:
        """The present learning rate of the first group."""
        return float(self._scaled(self._rates[0]))

    def minimize(self, loss: Tensor) -> Tensor:
        """Take one step down the gradient of `loss`, and return that gradient's norm before clipping."""
        found = gradients(loss, self._parameters, self._kernels)
        idle = [index for index, gradient in enumerate(found) if gradient is None]
        if not self._at_rest.issubset(idle):  # One of them is no longer frozen.
            self._at_rest = self.layout[-1] = self._at_rest.intersection(idle)
        kept = []
        if idle:
            drifting = [index for index in idle if self.weight_decay or index not in self._at_rest]
            kept = [(part, part.clone()) for index in drifting for part in self._state_of(index, index + 1)]
            found = [torch.zeros_like(self._parameters[n]) if n in idle else each for n, each in enumerate(found)]
        gradient = self._world.mean(self._kernels.flatten(found))
        norm = torch.linalg.vector_norm(gradient)
        excess = None if self._max_norm is None else (norm / self._max_norm).clamp_min_(self._one)
        self.count.add_(self._one)
        for first, last in self._runs:
            steps = self.count if self.births is None else self.count - self.births[first]
            weights, mean, square = self._state_of(first, last)
            rate = self._scaled(self._rate_of[first])
            adam = kernels.Adam(weights, mean, square, steps, rate, self._betas, self.eps, self.weight_decay)
            self._kernels.adam(adam, self._part(gradient, first, last), excess)
        if any(map(norms.is_constrained, self._parameters)):
            self._flat.copy_(self._kernels.flatten([*map(norms.constrained, self._parameters)]))
        for part, before in kept:
            part.copy_(before)
        return norm

    def restart(self, parameters: Iterable[Tensor]) -> None:
        """Reset the moments and the step count of those of `parameters` that this optimiser trains."""
        chosen = set(map(id, parameters))
        for index in [index for index, weight in enumerate(self._parameters) if id(weight) in chosen]:
            for moment in self._state_of(index, index + 1)[1:]:
                moment.zero_()
            if self.births is None and self.count:
                self.births = self.count.new_zeros(len(self._parameters))
            if self.births is not None:
                self.births[index] = self.count
        self._lay_out()

    @torch.no_grad()
    def hold(self, groups: Sequence[Sequence[Tensor]] | None = None) -> None:
        """Optimise these groups of parameters from now on. A parameter that was trained before keeps its moments.

        Without `groups`, it takes up the same parameters again, since their `.data` may have been replaced.
        """
        places = {id(weight): index for index, weight in enumerate(self._parameters)}
        moments = [[part.clone() for part in self._state_of(n, n + 1)[1:]] for n in range(len(self._parameters))]
        if groups is not None:
            self._parameters = tuple(weight for group in groups for weight in group)
            self._rate_of = [rate for rate, group in zip(self._rates, groups, strict=True) for _ in group]
        flat = nn.utils.parameters_to_vector(self._parameters)
        if flat.shape != self._flat.shape:
            self._flat, self.mean, self.square = (torch.zeros_like(flat) for _ in range(3))
        nn.utils.vector_to_parameters(self._flat.copy_(flat), self._parameters)
        self._bounds = [0, *itertools.accumulate(weight.numel() for weight in self._parameters)]
        before = [places.get(id(weight), 0) for weight in self._parameters]
        if self.births is not None and before != list(range(len(self.births))):
            self.births = self.births[before]
        for index, weight in enumerate(self._parameters):
            if id(weight) in places:
                self._kernels.copy(self._state_of(index, index + 1)[1:], moments[places[id(weight)]])
        self.restart(weight for weight in self._parameters if places and id(weight) not in places)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._lay_out()

    def _scaled(self, rate: Tensor) -> Tensor:
        return rate if self.rate_factor is None else rate * self.rate_factor

    def _lay_out(self) -> None:
        births = [0] * len(self._parameters) if self.births is None else self.births.tolist()
        runs = itertools.groupby(zip(map(id, self._rate_of), births, strict=True))
        ends = [0, *itertools.accumulate(len(list(run)) for _, run in runs)]
        self._runs = list(itertools.pairwise(ends))
        frozen = [index for index, weight in enumerate(self._parameters) if not weight.requires_grad]
        self._at_rest = frozenset(index for index in frozen if not self._has_moments(index))
        self.layout[:] = [self._runs, id(self.births), id(self.mean), self._at_rest]

    def _has_moments(self, index: int) -> bool:
        """Whether any of a parameter's moments is nonzero. On the meta device, which has no values, it is true."""
        return any(moment.is_meta or moment.any() for moment in self._state_of(index, index + 1)[1:])

    def _state_of(self, first: int, last: int) -> list[Tensor]:
        return [self._part(flat, first, last) for flat in (self._flat, self.mean, self.square)]

    def _part(self, flat: Tensor, first: int, last: int) -> Tensor:
        return flat if last - first == len(self._bounds) - 1 else flat[self._bounds[first] : self._bounds[last]]


def as_groups(parameters: Iterable[Any], lr: float | str) -> list[tuple[list[Tensor], float | str]]:
    given = list(parameters)
    groups: list[Any] = given if given and isinstance(given[0], Mapping) else [{"params": given}]
    return [(list(group["params"]), lr if group.get("lr") is None else group["lr"]) for group in groups]


def gradients(loss: Tensor, parameters: Sequence[Tensor], by: kernels.PublicKernels = kernels.PUBLIC) -> Sequence[Any]:
    """Each parameter's gradient, or None if it is frozen or the loss does not depend on it."""
    free = [weight for weight in parameters if weight.requires_grad]
    found = by.gradients(loss, free) if free and loss.requires_grad else [None] * len(free)
    if len(free) == len(parameters):
        return found
    remaining = iter(found)
    return [next(remaining) if weight.requires_grad else None for weight in parameters]
