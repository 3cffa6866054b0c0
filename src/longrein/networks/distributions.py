"""Action distributions, as functions of a network's output. Actions are in agent form."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from longrein.core import tree
from longrein.core.actions import ContinuousActions, DiscreteActions, MixedActions
from longrein.core.experience import for_tensors

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


class Categorical(nn.Module):
    """Independent categorical distributions: one for a Discrete space, several for MultiDiscrete and MultiBinary."""

    columns: Tensor
    unused: Tensor

    def __init__(self, actions: DiscreteActions) -> None:
        super().__init__()
        self._shape = actions.shape
        counts = torch.from_numpy(actions.counts.reshape(-1, 1))
        choice = torch.arange(int(counts.max()))
        columns = counts.cumsum(0) - counts + torch.minimum(choice, counts - 1)
        self.register_buffer("columns", columns.reshape(*self._shape, -1), persistent=False)
        self.register_buffer("unused", (choice >= counts).reshape(*self._shape, -1), persistent=False)

    def _logits(self, output: Tensor) -> Tensor:
        """The logits as `[B, *action shape, values]`. An entry with fewer values is padded with impossible ones."""
        return output[:, self.columns].masked_fill(self.unused, -1e9) if self._shape else output

    def mode(self, output: Tensor) -> Tensor:
        return self._logits(output).argmax(-1)

    def describe(self, output: Tensor) -> Tensor:
        """The parameters that `sample` takes."""
        return self._logits(output)

    @for_tensors
    def sample(self, logits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return (logits + rng.gumbel(size=logits.shape)).argmax(-1)

    def draw(self, rng: np.random.Generator, steps: int, count: int) -> np.ndarray:
        """Draw the noise that `steps` calls of `sample` would draw for `count` envs."""
        return rng.gumbel(size=(steps, count, *self.columns.shape))

    def sampled(self, output: Tensor, noise: Tensor) -> Tensor:
        return (self._logits(output) + noise).argmax(-1)

    def evaluate(self, output: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probability of `action` and the entropy, `[B]` each."""
        log_probs = self._logits(output).log_softmax(-1)
        axes = tuple(range(1, log_probs.ndim))
        return log_probs.gather(-1, action.unsqueeze(-1)).sum(axes), -(log_probs.exp() * log_probs).sum(axes)


class Gaussian(nn.Module):
    """A diagonal Gaussian around the output, with a learned standard deviation that does not depend on the state."""

    def __init__(self, actions: ContinuousActions, log_std: float) -> None:
        super().__init__()
        self.log_std, self._initial = nn.Parameter(torch.full((actions.size,), float(log_std))), float(log_std)

    def reset_parameters(self) -> None:
        nn.init.constant_(self.log_std, self._initial)

    def mode(self, output: Tensor) -> Tensor:
        return output

    def describe(self, output: Tensor) -> Tensor:
        """Return the parameters that `sample` takes: the means, and the standard deviations as a last row."""
        return torch.cat([output, self.log_std.exp().unsqueeze(0)])

    @for_tensors
    def sample(self, described: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        mean, std = described[:-1], described[-1:]
        return mean + std * rng.standard_normal(mean.shape, dtype=np.float32)

    def draw(self, rng: np.random.Generator, steps: int, count: int) -> np.ndarray:
        return rng.standard_normal((steps, count, len(self.log_std)), dtype=np.float32)

    def sampled(self, output: Tensor, noise: Tensor) -> Tensor:
        return output + self.log_std.exp() * noise

    def evaluate(self, output: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probability of `action` and the entropy, `[B]` each."""
        normalizer = (self.log_std + HALF_LOG_2PI).sum()
        log_prob = -0.5 * ((action - output) / self.log_std.exp()).square().sum(-1) - normalizer
        return log_prob, (normalizer + 0.5 * action.shape[-1]).expand_as(log_prob)


class Mixed(nn.Module):
    """Discrete and continuous actions, which are independent of each other."""

    def __init__(self, actions: MixedActions, log_std: float) -> None:
        super().__init__()
        self.choices, self.rest = Categorical(actions.discrete), Gaussian(actions.continuous, log_std)
        self._count, self._sizes = actions.count, [actions.discrete.size, actions.continuous.size]

    def mode(self, output: Tensor) -> Tensor:
        logits, mean = output.split(self._sizes, -1)
        return torch.cat([self.choices.mode(logits).float(), mean], -1)

    def describe(self, output: Tensor) -> Tensor:
        """Return the parameters that `sample` takes: the padded logits, the means and the standard deviations."""
        logits, mean = output.split(self._sizes, -1)
        return torch.cat([self.choices.describe(logits).flatten(1), mean, self.rest.log_std.exp().expand_as(mean)], -1)

    @for_tensors
    def sample(self, described: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        logits, mean, std = np.split(described, [-2 * self._sizes[1], -self._sizes[1]], 1)
        chosen = self.choices.sample(logits.reshape(len(logits), self._count, -1), rng)
        return np.concatenate([chosen, self.rest.sample(np.concatenate([mean, std[:1]]), rng)], 1, dtype=np.float32)

    def draw(self, rng: np.random.Generator, steps: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        each = [(self.choices.draw(rng, size, count), self.rest.draw(rng, size, count)) for size in (0, *[1] * steps)]
        return tree.join(each)

    def sampled(self, output: Tensor, noise: tuple[Tensor, Tensor]) -> Tensor:
        logits, mean = output.split(self._sizes, -1)
        return torch.cat([self.choices.sampled(logits, noise[0]).float(), self.rest.sampled(mean, noise[1])], -1)

    def evaluate(self, output: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        logits, mean = output.split(self._sizes, -1)
        first = self.choices.evaluate(logits, action[:, : self._count].long())
        second = self.rest.evaluate(mean, action[:, self._count :])
        return first[0] + second[0], first[1] + second[1]


def distribution_of(actions: Any, log_std: float) -> Categorical | Gaussian | Mixed:
    if actions.kind == "mixed":
        return Mixed(actions, log_std)
    return Gaussian(actions, log_std) if actions.kind == "continuous" else Categorical(actions)


class Bounds(nn.Module):
    """Keeps continuous actions within their bounds."""

    low: Tensor
    high: Tensor
    bounded: Tensor

    def __init__(self, actions: ContinuousActions) -> None:
        super().__init__()
        self._all_bounded = bool(actions.bounded.all())
        for name in ("low", "high", "bounded"):
            self.register_buffer(name, torch.tensor(getattr(actions, name)), persistent=False)

    def clip(self, action: Tensor) -> Tensor:
        return action.clamp(-1, 1) if self._all_bounded else action.clamp(self.low, self.high)

    def squash(self, x: Tensor) -> Tensor:
        """Apply tanh to the entries that have two bounds."""
        return x.tanh() if self._all_bounded else torch.where(self.bounded, x.tanh(), self.clip(x))

    def log_slope(self, x: Tensor) -> Tensor:
        """The log-derivative of `squash`, in a form that stays finite far from zero."""
        slope = 2 * (math.log(2) - x - nn.functional.softplus(-2 * x))
        return slope if self._all_bounded else slope * self.bounded
