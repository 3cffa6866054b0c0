"""What a critic's output stands for: a value, or a distribution of returns.

An output is `[..., S * size]`, with `size` numbers for each reward signal in turn. Actions and critics are chosen on
the strength-weighted sum of the means.
"""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

import torch
from pydantic import AfterValidator, Field
from torch import Tensor
from torch.nn import functional

from longrein.core import returns
from longrein.core.component import Context
from longrein.core.heads import Heads
from longrein.core.ranges import Count, Real
from longrein.errors import ConfigError

ATOMS = 51
_NORMALIZED_SUPPORT = (-5.0, 5.0)  # a little wider than normalised returns reach


def _rising(support: Any) -> Any:
    if not support or any(low >= high for low, high in (support if isinstance(support[0], tuple) else [support])):
        raise ValueError("should be [lowest, highest], or a list of such pairs")
    return support


Kind = Literal["scalar", "categorical", "quantile"]
Atoms = Annotated[Count, Field(ge=2, le=1000)]
Support = Annotated[tuple[Real, Real] | tuple[tuple[Real, Real], ...], AfterValidator(_rising)]


class ValueHead:
    """A plain value, learned by regression."""

    size = 1

    def __init__(self, heads: Heads, regression: Callable[..., Tensor]) -> None:
        self.heads, self._regression = heads, regression

    def mean(self, output: Tensor) -> Tensor:
        """The expected value of each signal, `[..., S]`."""
        return output

    def at_action(self, output: Tensor, action: Tensor) -> Tensor:
        """From `[B, actions * S * size]` to one action's output."""
        return self.heads.at_action(output, action)

    def pessimistic(self, outputs: Tensor) -> Tensor:
        """Reduce `[critics, B, S * size]` to `[B, S * size]`, taking the critics that `Heads.pessimistic` chooses."""
        return self.heads.pessimistic(outputs)

    def target(self, following: Tensor, reward: Tensor, discount: Tensor, bonus: Tensor | None = None) -> Tensor:
        """The target for `reward + discount * (following + bonus)`. `following` is an output, and the rest `[B, S]`."""
        return torch.addcmul(reward, discount, following if bonus is None else following + bonus)

    def mean_of_target(self, target: Tensor) -> Tensor:
        return target

    def loss(self, output: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
        """The mean loss. The output may have a leading axis of critics, and `weight` is `[B]`."""
        target = target if target.ndim == output.ndim else target.expand_as(output)
        return returns.regression_loss(self._regression, output, target, weight, self.heads)

    def metrics(self, target: Tensor) -> dict[str, Tensor]:
        return {}


class _Distribution(ValueHead):
    """A head that learns a distribution of returns. Its targets are `[B, S, ...]`."""

    def __init__(self, heads: Heads, size: int) -> None:
        self.heads, self.size = heads, size

    def at_action(self, output: Tensor, action: Tensor) -> Tensor:
        width = self.heads.count * self.size
        return output.unflatten(-1, (-1, width)).gather(1, action[:, None, None].expand(-1, 1, width)).squeeze(1)

    def pessimistic(self, outputs: Tensor) -> Tensor:
        chosen = self.heads.pessimists(self.mean(outputs))[None, :, :, None].expand(1, -1, -1, self.size)
        return self._by_signal(outputs).gather(0, chosen)[0].flatten(1)

    def _by_signal(self, output: Tensor) -> Tensor:
        return output.unflatten(-1, (-1, self.size))


class Categorical(_Distribution):
    """Logits over evenly spaced returns, learned by cross-entropy (Bellemare et al., 2017)."""

    def __init__(self, heads: Heads, size: int, support: Any) -> None:
        super().__init__(heads, size)
        ends = torch.tensor(support or _NORMALIZED_SUPPORT, dtype=torch.float32, device=heads.gamma.device).view(-1, 2)
        if len(ends) not in (1, heads.count):
            raise ConfigError(
                f"agent.support has {len(ends)} pairs for {heads.count} reward signals. Give one, or one each."
            )
        self._low, high = ends.expand(heads.count, 2).chunk(2, 1)
        self._gap, self._numbers = (high - self._low) / (size - 1), torch.arange(size, device=ends.device).float()
        self.atoms = self._low + self._gap * self._numbers  # [S, size]

    def mean(self, output: Tensor) -> Tensor:
        logits = output.unflatten(-1, (-1, *self.atoms.shape))  # also for all actions at once
        return (logits.softmax(-1) * self.atoms).sum(-1).flatten(-2)

    def target(self, following: Tensor, reward: Tensor, discount: Tensor, bonus: Tensor | None = None) -> Tensor:
        """Project the target onto the atoms. Each moved atom's mass goes to its two neighbours, or to the edge."""
        shift = reward if bonus is None else reward + discount * bonus
        moved = shift.unsqueeze(-1) + discount.unsqueeze(-1) * self.atoms
        place = ((moved - self._low) / self._gap).clamp(0, self.size - 1)
        # Stacking these two makes the compiler keep them in memory, and not the far larger table of shares.
        place, mass = torch.stack([place, self._by_signal(following).softmax(-1)]).unsqueeze(-1)
        shares = (1 - (place - self._numbers).abs()).relu()  # [B, S, from, to]
        return (mass * shares).sum(-2)

    def mean_of_target(self, target: Tensor) -> Tensor:
        return (target * self.atoms).sum(-1)

    def loss(self, output: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
        return returns.weighted_mean(-(target * self._by_signal(output).log_softmax(-1)).sum(-1), weight, self.heads)

    def metrics(self, target: Tensor) -> dict[str, Tensor]:
        return {"edge_mass": (target[..., 0] + target[..., -1]).mean()}


class Quantile(_Distribution):
    """Returns at evenly spaced quantiles, learned by the quantile Huber loss (Dabney et al., 2018)."""

    def __init__(self, heads: Heads, size: int) -> None:
        super().__init__(heads, size)
        self._levels = (torch.arange(size, device=heads.gamma.device) + 0.5) / size

    def mean(self, output: Tensor) -> Tensor:
        return self._by_signal(output).mean(-1)

    def pooled(self, outputs: Tensor, dropped: int) -> Tensor:
        """All critics' quantiles of each signal, less the highest `dropped` per critic (Kuznetsov et al., 2020)."""
        together = self._by_signal(outputs).permute(1, 2, 0, 3).flatten(2)  # [B, S, critics * size]
        return together.sort(-1).values[..., : len(outputs) * (self.size - dropped)].flatten(1)

    def target(self, following: Tensor, reward: Tensor, discount: Tensor, bonus: Tensor | None = None) -> Tensor:
        shift = reward if bonus is None else reward + discount * bonus
        return shift.unsqueeze(-1) + discount.unsqueeze(-1) * following.unflatten(-1, (self.heads.count, -1))

    def mean_of_target(self, target: Tensor) -> Tensor:
        return target.mean(-1)

    def loss(self, output: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
        error = target.unsqueeze(-1) - self._by_signal(output).unsqueeze(-2)  # [..., B, S, targets, size]
        huber = functional.huber_loss(error, torch.zeros_like(error), reduction="none")
        losses = (torch.where(error < 0, 1 - self._levels, self._levels) * huber).mean(-2).mean(-1)
        return returns.weighted_mean(losses, weight, self.heads)


def make(context: Context, kind: Kind, atoms: int, support: Any, regression: Callable[..., Tensor]) -> ValueHead:
    """Make a value head of this kind. `regression` is the loss of a scalar one."""
    if kind == "scalar":
        return ValueHead(context.heads, regression)
    return Categorical(context.heads, atoms, support) if kind == "categorical" else Quantile(context.heads, atoms)


def conflicts(options: Mapping[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    kind = options["value_head"]
    idle = {"atoms": ATOMS} if kind == "scalar" and options["atoms"] != ATOMS else {}
    unread = idle | ({"support": None} if kind != "categorical" and options["support"] else {})
    return [(f"value_head={kind} has no use for {' and '.join(unread)}", unread)] if unread else []


def needs_normalized_rewards(options: Mapping[str, Any]) -> bool:
    """Whether an agent with these options has a categorical head whose support is to follow the returns."""
    return options.get("value_head") == "categorical" and not options.get("support")
