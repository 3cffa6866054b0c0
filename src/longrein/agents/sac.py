"""Soft actor-critic with a learned temperature (Haarnoja et al., 2018).

Its options and the network's also make it TQC, DroQ, REDQ, CrossQ and XQC.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, cast

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from longrein.agents.base import Agent, Roles
from longrein.core import returns, tree
from longrein.core.component import Context
from longrein.core.experience import Batch, Update, for_tensors
from longrein.core.ranges import (
    Activation,
    Count,
    Fraction,
    Natural,
    NonNegative,
    Positive,
    Real,
    Recipe,
    Scheduled,
    Widths,
)
from longrein.core.traits import LEARNS_VALUES_OFF_POLICY, Trait
from longrein.core.tree import Tree
from longrein.networks import Network, Policy, value_heads
from longrein.networks.critics import judged
from longrein.networks.distributions import HALF_LOG_2PI, Bounds
from longrein.networks.value_heads import ATOMS, Atoms, Kind, Quantile, Support


class _SquashedGaussian(Policy):
    head: nn.Module
    bounds: Bounds

    def __init__(self, context: Context, hidden: Sequence[int], activation: str, normalize: bool) -> None:
        network = Network.of(context)
        super().__init__(network.encoder(normalize))
        self._size = context.spaces.actions.size
        self.head = network.actor(self.encoder.size, hidden, 2 * self._size, activation, context.layer)
        self.bounds = Bounds(context.spaces.actions)
        self.to(context.device)

    def _gaussian(self, features: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_std = self.head(features).chunk(2, -1)
        return mean, log_std.clamp(-20, 2)

    def forward(self, observation: Tree) -> Tensor:
        return self.bounds.squash(self._gaussian(self.encoder(observation))[0])

    @for_tensors
    def sample(self, inputs: Tree, rng: np.random.Generator) -> np.ndarray:
        like = tree.leaves(inputs)[0]
        noise = torch.from_numpy(rng.standard_normal((len(like), self._size), dtype=np.float32)).to(like.device)
        return self.infer(self._sampled_from_a_pair, (inputs, noise))

    def draw(self, rng: np.random.Generator, steps: int, count: int) -> np.ndarray:
        return rng.standard_normal((steps, count, self._size), dtype=np.float32)

    def sampled(self, inputs: Tree, noise: Tensor) -> Tensor:
        mean, log_std = self._gaussian(self.encoder(inputs))
        return self.bounds.squash(torch.addcmul(mean, log_std.exp(), noise))

    def _sampled_from_a_pair(self, pair: tuple[Tree, Tensor]) -> Tensor:
        return self.sampled(*pair)

    def reparameterize(self, features: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """A differentiable sample `[B, actions]` and its log-probability `[B]`."""
        mean, log_std = self._gaussian(features)
        raw = torch.addcmul(mean, log_std.exp(), noise)
        log_prob = -0.5 * noise.square() - HALF_LOG_2PI - log_std - self.bounds.log_slope(raw)
        return self.bounds.squash(raw), log_prob.sum(-1)


class SAC(Agent):
    """Maximises the return plus the policy's entropy, which counts once, whatever the reward signals' strengths.

    Args:
        tau: The share of the way that the target critics move towards the critics at each update. With null there is no
            target network.
        initial_temperature: The first weight of the entropy, in the units that the agent learns in. It is then learned.
        target_entropy: The entropy that the temperature aims for. With null it is minus the number of the action's
            dimensions.
        target_entropy_scale: A factor on the target entropy.
        beta1: Adam's decay rate for the mean of the gradient.
        critic_subset: Take the target from the lowest of this many critics, drawn at random, as REDQ does (Chen et al.,
            2021). With null it is the lowest of all.
        dropped_quantiles: Pool the critics' quantiles for the target, and drop this many of the highest for each
            critic. It needs `value_head=quantile`.
        actor_value: Whether the actor climbs the lowest critic or the mean of all.
        bootstrap_mode: How the critics value the next step. `eval` uses neither dropout nor the batch's own statistics,
            `train` uses both, and `joint` also passes this step and the next as one batch.

    Metrics:
        critic_loss: The critics' mean squared error, or the loss of a distributional head.
        actor_loss: The temperature times the log-probability of the actor's action, less its value.
        entropy: The policy's mean entropy, on actions scaled to [-1, 1].
        temperature: The weight of the entropy, in the units that the agent learns in.
    """

    action_kinds = ("continuous",)
    logs_dormant_units = _values_use_the_actor = True
    offers = (*LEARNS_VALUES_OFF_POLICY, Trait.STOCHASTIC_POLICY, Trait.JOINT_ACTIONS)
    needs = (Trait.TRANSITIONS,)
    roles = Roles(
        value_head="_values", starts=(("log_temperature", "initial_temperature"),), log_units=("log_temperature",)
    )
    transient = ("_values",)

    def __init__(
        self,
        context: Context,
        *,
        lr: Scheduled = 3e-4,
        hidden: Widths = (256, 256),
        activation: Activation = "relu",
        normalize_observations: bool = False,
        tau: Fraction | None = 0.005,
        initial_temperature: Positive = 1.0,
        target_entropy: Real | None = None,
        critic_hidden: Widths | None = None,
        critic_lr: Scheduled | None = None,
        optimizer: Recipe | None = None,
        beta1: Annotated[Fraction, Field(lt=1)] = 0.9,
        target_entropy_scale: NonNegative = 1.0,
        policy_delay: Count = 1,
        value_head: Kind = "scalar",
        atoms: Atoms = ATOMS,
        support: Support | None = None,
        critics: Count = 2,
        critic_subset: Count | None = None,
        dropped_quantiles: Natural | None = None,
        actor_value: Literal["min", "mean"] = "min",
        bootstrap_mode: Literal["eval", "train", "joint"] = "eval",
    ) -> None:
        super().__init__(context)
        size = context.spaces.actions.size
        self.tau, self.policy_delay = tau, policy_delay
        self.target_entropy = target_entropy_scale * (-float(size) if target_entropy is None else target_entropy)
        self._values = value_heads.make(context, value_head, atoms, support, functional.mse_loss)
        self.critic_subset, self.dropped_quantiles = critic_subset, dropped_quantiles
        self.actor_value, self.bootstrap_mode = actor_value, bootstrap_mode
        self.policy: _SquashedGaussian = _SquashedGaussian(context, hidden, activation, normalize_observations)
        inputs = self.make_critic_encoder(normalize_observations) + size
        widths = hidden if critic_hidden is None else critic_hidden
        self.critics = Network.of(context).critics(critics, inputs, widths, activation, self._values.size)
        self.target_critics = None if tau is None else self.make_target("critics")
        self.log_temperature = nn.Parameter(torch.tensor(math.log(initial_temperature), device=context.device))
        rate = lr if critic_lr is None else critic_lr
        actors_encoder, critics_encoder = self.encoder_rates(lr, rate)
        actor_rates = {"policy.head": lr, "log_temperature": lr, **actors_encoder}
        self.actor_optimizer = self.make_optimizer(actor_rates, optimizer, beta1=beta1)
        self.critic_optimizer = self.make_optimizer({"critics": rate, **critics_encoder}, optimizer, beta1=beta1)
        self.critic_step = context.pure(self._critic_step)
        self.actor_step = context.pure(self._actor_step)

    @classmethod
    def option_conflicts(cls, options: Mapping[str, Any], context: Context) -> list[tuple[str, dict[str, Any]]]:
        found = value_heads.conflicts(options)
        if options["optimizer"] and options["beta1"] != 0.9:
            found.append(("beta1 is the default optimiser's, so give yours its own", {"beta1": 0.9}))
        if (options["critic_subset"] or 0) > options["critics"]:
            found.append(("critic_subset exceeds the number of critics", {"critic_subset": None}))
        dropped = options["dropped_quantiles"]
        if dropped is not None and not (options["value_head"] == "quantile" and dropped < options["atoms"]):
            found.append(("dropped_quantiles needs value_head=quantile, with more atoms", {"dropped_quantiles": None}))
        return found

    def learn(self, batch: Batch) -> Update:
        shape = (len(batch.mask), self.context.spaces.actions.size)
        subset = None
        if self.critic_subset:
            subset = self.context.tensors(
                self.context.world.first(self.rng.permutation(self.critics.count)[: self.critic_subset])
            )
        metrics, values, target, seen = self.critic_step(batch, self.noise(*shape), subset)
        if (self.updates + 1) % self.policy_delay == 0:
            metrics |= self.actor_step(seen, self.noise(*shape), *self.batch_for_a_second_step(batch))
        return Update(metrics, self.td_error(batch, values, target))

    def state_values(self, observation: Tree) -> Tensor:
        outputs = self.critics(self.critic_features(observation), self.policy(observation))
        return self._values.mean(outputs).mean(0)

    @torch.no_grad()
    def target_action(self, observation: Tree) -> Tensor:
        return self.policy.sampled(
            observation, self.noise(len(tree.leaves(observation)[0]), self.context.spaces.actions.size)
        )

    def _critic_step(
        self, batch: Batch, noise: Tensor, subset: Tensor | None
    ) -> tuple[dict[str, Tensor], Tensor, Tensor, Tensor]:
        heads, encoder, values = self.context.heads, self.policy.encoder, self._values
        observation, action, reward, discount, next_observation = returns.n_step(batch, heads)
        with torch.no_grad():
            next_features = encoder(next_observation)
            next_action, log_prob = self.policy.reparameterize(next_features, noise)
            entropy_term = -(self.log_temperature.exp() * log_prob).unsqueeze(-1) * heads.once
            next_seen = self.critic_features(next_observation, next_features)

        features = encoder(observation)
        seen = self.critic_features(observation, features)
        outputs, next_outputs = self._critic_outputs((seen, action), (next_seen, next_action))
        target = values.target(self._pessimistic(next_outputs, subset), reward, discount, entropy_term)
        loss = values.loss(outputs, target, batch.weight)
        norm = self.critic_optimizer.minimize(self.with_added_loss(loss, batch, features))
        if self.target_critics is not None and self.tau is not None:
            self.target_critics.follow(self.tau)
        metrics = {"critic_loss": loss.detach(), "grad_norm": norm, **values.metrics(target)}
        return metrics, values.mean(outputs.detach()), values.mean_of_target(target), seen.detach()

    def _critic_outputs(self, now: tuple[Tensor, Tensor], after: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        """Return the critics' outputs for this step and the target's for the next, both `[critics, B, ...]`.

        Each argument is a pair of features and actions. No gradient flows through the target's outputs.
        """
        critics, target = self.critics, self.target_critics
        if self.bootstrap_mode != "joint":
            with torch.set_grad_enabled(self.bootstrap_mode == "train"):  # `WhileLearning` takes its mode from this.
                next_outputs = (critics if target is None else target)(*after)
            return critics(*now), next_outputs.detach()
        features, action = (torch.cat(both) for both in zip(now, after, strict=True))
        outputs, next_outputs = critics(features, action).chunk(2, 1)
        if target is not None:
            next_outputs = target(features.detach(), action).chunk(2, 1)[1]
        return outputs, next_outputs.detach()

    def _pessimistic(self, outputs: Tensor, subset: Tensor | None) -> Tensor:
        outputs = outputs if subset is None else outputs[subset]
        if self.dropped_quantiles is None:
            return self._values.pessimistic(outputs)
        return cast(Quantile, self._values).pooled(outputs, self.dropped_quantiles)

    def _actor_step(self, seen: Tensor, noise: Tensor, batch: Batch | None = None) -> dict[str, Tensor]:
        """Update the actor and the temperature. `seen` holds the critics' features of the batch's observations."""
        temperature, features = self.log_temperature.detach().exp(), self.actor_features(seen, batch)
        action, log_prob = self.policy.reparameterize(features, noise)
        values = self.context.heads.combine(self._values.mean(judged(self.critics, seen, action)))  # [critics, B]
        value = values.amin(0) if self.actor_value == "min" else values.mean(0)
        actor_loss = (temperature * log_prob - value).mean()
        entropy = -log_prob.detach().mean()
        loss = actor_loss + self.log_temperature * (entropy - self.target_entropy)
        norm = self.actor_optimizer.minimize(self.with_added_loss(loss, batch, features))
        return {
            "actor_loss": actor_loss.detach(),
            "actor_grad_norm": norm,
            "entropy": entropy,
            "temperature": temperature,
        }
