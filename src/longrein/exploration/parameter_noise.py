"""Parameter Space Noise for Exploration (Plappert et al., 2018)."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from longrein.core import schedules, tree
from longrein.core.component import Context
from longrein.core.experience import Batch
from longrein.core.ranges import Count, Positive, ScheduledFraction
from longrein.core.traits import Trait
from longrein.core.tree import Tree
from longrein.exploration.base import Exploration
from longrein.networks.normalizer import Normalizer
from longrein.networks.policy import Policy
from longrein.networks.recurrent import Recurrent

_ADAPTATION, _DISTANCE = 1.01, 0.2


class ParameterNoise(Exploration):
    """Gives each env a perturbed copy of the policy, drawn anew for each episode (Plappert et al., 2018).

    Hidden layers without a norm get a layer norm. Norms, an image encoder and memory are not perturbed.

    Args:
        initial_sigma: The first standard deviation of the perturbation. It then adapts.
        target_distance: The distance to keep between the perturbed and the clean policy. It is the root mean square
            difference of continuous actions, or the KL divergence between softmaxes of action values.
        adapt_every: The number of updates between adaptations.
        epsilon: Aim instead for the divergence of an epsilon-greedy policy from the greedy one, as the paper does for
            DQN.

    Metrics:
        sigma: The present standard deviation of the perturbation.
        distance: The last measured distance from the clean policy.
    """

    needs = (Trait.OFF_POLICY, Trait.PLAIN_LAYERS)
    transient = ("_copies",)

    def __init__(
        self,
        context: Context,
        *,
        initial_sigma: Positive = 0.05,
        target_distance: Positive = _DISTANCE,
        adapt_every: Count = 10,
        epsilon: ScheduledFraction | None = None,
        **shared: Any,
    ) -> None:
        super().__init__(context, **shared)
        self.sigma, self.target_distance, self.adapt_every = initial_sigma, target_distance, adapt_every
        self.epsilon = None if epsilon is None else schedules.parse(epsilon)
        self.distance = 0.0
        self.updates = 0
        self.weights: list[list[Tensor] | None] = [None] * context.num_envs  # None: draw anew
        self._copies: dict[int, Policy] = {}

    @classmethod
    def option_conflicts(cls, options: Mapping[str, Any], context: Context) -> list[tuple[str, dict[str, Any]]]:
        if options["epsilon"] is None:
            return []
        if context.spaces.actions.kind == "continuous":
            return [("epsilon stands for a distance only among discrete actions", {"epsilon": None})]
        if options["target_distance"] != _DISTANCE:
            return [("epsilon and target_distance both set the distance", {"epsilon": None})]
        return []

    def layer(self, inputs: int, outputs: int, hidden: bool) -> nn.Module:
        linear = nn.Linear(inputs, outputs)
        return nn.Sequential(linear, nn.LayerNorm(outputs)) if hidden else linear

    def explore(self, policy: Policy, inputs: Tree) -> np.ndarray:
        envs = range(self.context.num_envs)
        return np.concatenate([self._copy(policy, env).act(tree.take(inputs, slice(env, env + 1))) for env in envs])

    def reset(self, ended: np.ndarray) -> None:
        for env in np.flatnonzero(ended).tolist():
            self.weights[env] = None
            self._copies.pop(env, None)

    @torch.no_grad()
    def update(self, policy: Policy, batch: Batch) -> None:
        self.updates += 1
        if self.updates % self.adapt_every:
            return
        if isinstance(policy.encoder, Recurrent):
            batch = policy.encoder.recalled(batch, policy.encoder.memories(batch))
        observation = tree.take(batch.observation, (slice(None), 0))
        probe = _with_weights(policy, self._perturbed_weights(policy))
        if self.context.spaces.actions.kind == "continuous":
            distance = self.context.world.mean((probe(observation) - policy(observation)).square().mean()).sqrt()
        else:
            clean, perturbed = (network.learned_values(observation).log_softmax(-1) for network in (policy, probe))
            distance = self.context.world.mean(
                functional.kl_div(perturbed, clean, reduction="batchmean", log_target=True)
            )
        self.distance = float(distance)
        self.sigma *= _ADAPTATION if self.distance < self._target() else 1 / _ADAPTATION

    def state(self) -> dict[str, float]:
        return {"sigma": self.sigma, "distance": self.distance}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._copies.clear()
        super().load_state_dict(state)

    def _target(self) -> float:
        if self.epsilon is None:
            return self.target_distance
        epsilon = self.context.clock.read(self.epsilon)
        return -math.log(1 - epsilon + epsilon / self.context.spaces.actions.size)

    def _copy(self, policy: Policy, env: int) -> Policy:
        if env not in self._copies:
            weights = self.weights[env] = self.weights[env] or self._perturbed_weights(policy)
            self._copies[env] = _with_weights(policy, weights)
        return self._copies[env]

    def _perturbed_weights(self, policy: Policy) -> list[Tensor]:
        norms = (nn.LayerNorm, nn.BatchNorm1d, nn.GroupNorm, nn.RMSNorm)
        spared = [policy.encoder, *(module for module in policy.modules() if isinstance(module, norms))]
        clean = {id(weight) for module in spared for weight in module.parameters()}
        return [
            weight.detach() + (0 if id(weight) in clean else self.sigma * self.noise(*weight.shape))
            for weight in policy.parameters()
        ]


def _with_weights(policy: Policy, weights: list[Tensor]) -> Policy:
    """Return a copy of the policy with these weights, which shares its observation and batch norm statistics."""
    replaced: dict[int, Any] = {id(part): part for part in policy.modules() if isinstance(part, Normalizer)}
    replaced |= {id(buffer): buffer for buffer in policy.buffers()}
    for old, new in zip(policy.parameters(), weights, strict=True):
        replaced[id(old)] = nn.Parameter(new.to(old.device), requires_grad=False)
    return copy.deepcopy(policy, replaced)
