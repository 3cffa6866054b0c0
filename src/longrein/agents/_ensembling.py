"""How an actor-critic uses several critics."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor, nn

from longrein.core.component import Component
from longrein.networks.value_heads import Quantile, ValueHead

Pair = tuple[Tensor, Tensor]  # features and an action


@dataclass(frozen=True)
class Ensembling:
    """A target is that of the lowest critic, among a random `subset` of them if given (Chen et al., 2021). With
    `dropped` quantiles it pools them instead.

    `bootstrap_mode` is the critics' while they value the next step: `eval`; `train`, with dropout and the batch's own
    statistics; or `joint`, which is `train` on both steps as one batch (Bhatt et al., 2024).
    """

    values: ValueHead
    subset: int | None
    dropped: int | None
    actor_value: str
    bootstrap_mode: str

    @staticmethod
    def conflicts(options: Mapping[str, Any]) -> list[tuple[str, dict[str, Any]]]:
        found: list[tuple[str, dict[str, Any]]] = []
        if (options["critic_subset"] or 0) > options["critics"]:
            found.append(("critic_subset exceeds the number of critics", {"critic_subset": None}))
        if (dropped := options["dropped_quantiles"]) is not None and not (
            options["value_head"] == "quantile" and dropped < options["atoms"]
        ):
            found.append(("dropped_quantiles needs value_head=quantile, with more atoms", {"dropped_quantiles": None}))
        return found

    def draw(self, owner: Component, count: int) -> tuple[Tensor, ...]:
        """The subset, as the further argument of a pure step."""
        return () if self.subset is None else (owner.context.tensors(owner.rng.permutation(count)[: self.subset]),)

    def outputs(self, critics: nn.Module, target: nn.Module | None, now: Pair, after: Pair) -> tuple[Tensor, Tensor]:
        """The critics' on this step and, without gradients, the target's on the next. Without a target, their own."""
        if self.bootstrap_mode != "joint":
            with torch.set_grad_enabled(self.bootstrap_mode == "train"):  # which is what sets the layers' mode
                following = (critics if target is None else target)(*after)
            return critics(*now), following.detach()
        features, action = (torch.cat(both) for both in zip(now, after, strict=True))
        outputs, following = critics(features, action).chunk(2, 1)
        if target is not None:
            following = target(features.detach(), action).chunk(2, 1)[1]
        return outputs, following.detach()

    def pessimistic(self, outputs: Tensor, subset: Tensor | None) -> Tensor:
        outputs = outputs if subset is None else outputs[subset]
        if self.dropped is None:
            return self.values.pessimistic(outputs)
        return cast(Quantile, self.values).pooled(outputs, self.dropped)

    def for_the_actor(self, outputs: Tensor) -> Tensor:
        """`[B]`."""
        values = self.values.heads.combine(self.values.mean(outputs))
        return values.amin(0) if self.actor_value == "min" else values.mean(0)
