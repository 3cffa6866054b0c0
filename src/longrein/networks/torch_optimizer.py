"""Any optimiser of `torch.optim`, with the methods of our own."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from longrein.compiler.watching import refuse_in_a_trace
from longrein.core import schedules
from longrein.core.component import Context
from longrein.core.ranges import from_recipe
from longrein.core.state.strictly import require_entries
from longrein.errors import ConfigError
from longrein.networks import norms
from longrein.networks.optimizer import as_groups, gradients


class TorchOptimizer:
    """Wraps an optimiser of `torch.optim`, whose class and arguments `recipe` names. The learning rates follow their
    schedules."""

    rate_factor: Tensor | None = None

    def __init__(
        self,
        context: Context,
        parameters: Iterable[Any],
        lr: float | str,
        recipe: str | Mapping[str, Any],
        max_grad_norm: float | None = None,
        weight_decay: float = 0.0,
    ) -> None:
        make, groups = from_recipe(recipe), as_groups(parameters, lr)
        if "lr" in make.keywords:
            raise ConfigError("agent.optimizer takes its learning rate from agent.lr. Set that instead.")
        if weight_decay and "weight_decay" in make.keywords:
            raise ConfigError("Weight decay is given twice. Leave it to agent.weight_decay, or set that to 0.")
        decay = {"weight_decay": weight_decay} if weight_decay else {}
        self._name = getattr(make.func, "__name__", "the optimiser")
        trial = [nn.Parameter(torch.ones(shape)) for shape in ((2, 2), (2,))]
        try:
            for weight in trial:
                weight.grad = torch.ones_like(weight)
            make(trial, lr=1e-3, **decay).step()
        except Exception as error:
            raise ConfigError(f"agent.optimizer: {self._name} cannot take a plain step: {error}") from error
        self._clock, self._rates = context.clock, [schedules.parse(rate) for _, rate in groups]
        self._max_norm, self._world = max_grad_norm, context.world
        starts = [
            {"params": weights, "lr": self._clock.read_for_updates(rate)}
            for (weights, _), rate in zip(groups, self._rates, strict=True)
        ]
        self.inner = make(starts, lr=1e-3, **decay)

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return self.inner.param_groups

    @property
    def lr(self) -> float:
        return self._rate(0)

    def minimize(self, loss: Tensor) -> Tensor:
        refuse_in_a_trace(f"{self._name} keeps its state in Python, and only the default optimiser compiles")
        parameters = [weight for group in self.param_groups for weight in group["params"]]
        for weight, gradient in zip(parameters, gradients(loss, parameters), strict=True):
            if gradient is not None:
                gradient = self._world.mean(gradient).clone(memory_format=torch.contiguous_format)
            weight.grad = gradient
        norm = nn.utils.get_total_norm([weight.grad for weight in parameters if weight.grad is not None])
        if self._max_norm is not None:
            nn.utils.clip_grads_with_norm_(parameters, self._max_norm, norm)
        for index, group in enumerate(self.param_groups[: len(self._rates)]):
            group["lr"] = self._rate(index)
        self.inner.step()
        self.inner.zero_grad()
        norms.constrain(parameters)
        return norm

    def restart(self, parameters: Iterable[Tensor]) -> None:
        for weight in parameters:
            self.inner.state.pop(weight, None)

    def hold(self, groups: Sequence[Sequence[Tensor]] | None = None) -> None:
        for own, weights in zip(self.param_groups, groups or (), strict=False):
            kept = set(map(id, weights))
            self.restart(weight for weight in own["params"] if id(weight) not in kept)
            own["params"] = list(weights)

    def state_dict(self) -> dict[str, Any]:
        return self.inner.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        require_entries(state, ["state", "param_groups"])
        self.inner.load_state_dict(copy.deepcopy(state))

    def has_a_schedule(self) -> bool:
        return not all(rate.constant for rate in self._rates)

    def _rate(self, group: int) -> float:
        if self.rate_factor is not None:
            return self._clock.read_for_updates(self._rates[group]) * float(self.rate_factor)
        if self._rates[group].constant:  # The user may change a constant rate through `param_groups`.
            return self.param_groups[group]["lr"]
        return self._clock.read_for_updates(self._rates[group])
