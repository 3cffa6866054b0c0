"""The interface of an agent."""

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar, NamedTuple, TypeVar, cast

import torch
from torch import Tensor, nn

from longrein.agents import diagnostics
from longrein.agents.network_sync import NetworkSync
from longrein.core import tree
from longrein.core.actions import ActionKind
from longrein.core.component import Component, Context
from longrein.core.experience import Batch, Column, Step, Update, for_blocks, for_tensors
from longrein.core.ranges import Recipe
from longrein.core.tree import Tree
from longrein.errors import ConfigError
from longrein.networks import Network, Optimizer, Target
from longrein.networks.critic_encoder import CriticEncoder
from longrein.networks.encoder import flatten
from longrein.networks.modes import evaluating
from longrein.networks.policy import Policy
from longrein.networks.recurrent import MEMORY, READ_COLUMNS, Recurrent
from longrein.networks.torch_optimizer import TorchOptimizer

# The number of observations on which dormant units are counted, and the rollouts or replayed updates between counts.
_DORMANCY_SAMPLE, _DORMANCY_ROLLOUTS, _DORMANCY_UPDATES = 128, 4, 250
Module = TypeVar("Module", bound=nn.Module)
Result = TypeVar("Result")
Rate = float | str | None


class Rows(NamedTuple):
    """The N steps of one gradient step, as `added_loss` gets them."""

    observation: Tree  # `[N, ...]`: what each action was chosen from.
    action: Tensor  # `[N, ...]`: the actions, in agent form.
    reward: Tensor  # `[N]`: the env's reward, not normalised.
    next_observation: Tree  # `[N, ...]`: where each action led.
    features: Tensor  # `[N, features]`: what the policy's encoder makes of `observation`.


class Roles(NamedTuple):
    """What an agent's networks and weights are for, by their attribute paths, as far as `init=` must know it.

    Attributes:
        state_values: The network from features to a value for each reward signal, if there is one.
        other_values: Further networks with an output for each reward signal.
        value_head: The `ValueHead` that reads those outputs, unless they are plain values.
        starts: Pairs of a weight and the option that gives its first value. If that option has changed, the old weight
            is not copied.
        log_units: Weights that are the logarithm of an amount of value, as SAC's temperature is.
        of_the_data: Tensors that describe the run's data, and are never copied.
    """

    state_values: str = "critic"
    other_values: tuple[str, ...] = ("critics",)
    value_head: str = ""
    starts: tuple[tuple[str, str], ...] = ()
    log_units: tuple[str, ...] = ()
    of_the_data: tuple[str, ...] = ()


class Agent(Component, ABC):
    """A policy and the update that improves it.

    A subclass sets `self.policy` in its constructor, and writes `learn`. The options below are those that several stock
    agents share.

    Attributes:
        policy: The `Policy`, which acts and is saved.
        updates: The number of gradient steps before the current call of `learn`.
        roles: Set this on the class to tell `init=` what your networks are for. It is a `Roles`.
        takes_masks: Set this on the class if the policy passes its logits or action values through `Encoder.restrict`.
        logs_dormant_units: Set this on the class to log `agent/dormant`. The policy is then called on a batch's
            observations.

    Args:
        lr: The learning rate.
        hidden: The widths of the hidden layers.
        activation: The activation function of the hidden layers.
        normalize_observations: Standardise observations by their running mean and variance.
        optimizer: A class of `torch.optim` to use, as an import path or as a mapping with `_target_` and its arguments.
            With null it is Longrein's Adam, the only one that compiles.
        max_grad_norm: The norm to which the gradient is clipped. With null it is not clipped.
        critic_hidden: The widths of the critic's hidden layers. With null they are the actor's.
        critic_lr: The critic's learning rate. With null it is the actor's.
        tau: The share of the way that a target network moves towards its original at each of its updates.
        epochs: The number of passes over each rollout.
        batch_size: The number of steps in a minibatch. It need not divide the rollout.
        dueling: Split the action values into a state's value and advantages (Wang et al., 2016).
        policy_delay: The number of the critics' updates for each update of the actor.
        critics: The number of critics.
        value_head: What a critic predicts: the expected return, a categorical distribution of returns, or their
            quantiles.
        atoms: The number of atoms of a categorical head, or of quantiles.
        support: The lowest and the highest return of a categorical head, or such a pair for each reward signal. It is
            in the env's units, and turns reward normalisation off. If you turn that on again, it counts in normalised
            units. With null it follows the returns.

    Metrics:
        value: The critic's mean value on the batches, in the env's units. Agents that learn action values log it.
        explained_variance: 1 - Var(target - value) / Var(target) on the last batch before the entry, for the combined
            value before the update. It is 0 if the targets do not vary.
        value_loss/NAME: The mean squared error of one reward signal's value on that batch, in the units that the agent
            learns in.
        edge_mass: The share of a categorical head's targets that lie at the two ends of its support.
        return_unit/NAME: The return, in the env's units, that a normalised value of 1 stands for. It is a quarter of
            the signal's estimated range of returns.
        grad_norm: The norm of the gradient before clipping. Where actor and critics have an optimiser each, it is the
            critics'. For `vpg` it is the actor's.
        actor_grad_norm: The norm of the actor's gradient, where the critics have an optimiser of their own.
        lr: The actor's learning rate, or the only one. With rollouts, it is the rate for the latest rollout's update.
        dormant: The share of hidden units whose mean absolute output is at most 2.5% of their layer's (Sokar et al.,
            2023). It is counted on up to 128 observations, every 4 rollouts or 250 replayed updates. It does not notice
            a saturated tanh, and `dt` does not log it.
        added_loss: The mean of a subclass's `added_loss`.
    """

    group = "agent"
    fixed_options = (
        *("hidden", "critic_hidden", "activation", "dueling", "critics", "attention_heads", "mixer", "mixer_width"),
        *("value_head", "atoms", "support", "return_scale", "optimizer", "normalize_observations"),
        *("initial_log_std", "initial_temperature"),
    )
    policy: Policy
    action_kinds: ClassVar[tuple[ActionKind, ...]] = ("discrete", "continuous", "multi-discrete")
    roles: ClassVar[Roles] = Roles()
    takes_masks: ClassVar[bool] = False  # whether it passes its logits or action values through `Encoder.restrict`
    logs_dormant_units: ClassVar[bool] = False  # whether its policy can be called on a batch's observations
    _values_use_the_actor: ClassVar[bool] = False  # whether `state_values` runs the policy's network too
    transient: ClassVar[tuple[str, ...]] = ("_sync", "_last_added_loss", "on_update")
    critic_encoder: CriticEncoder | None = None  # set if the critic reads other parts than the actor
    dormant_share: Tensor | float | None = None  # as last counted
    _last_fit: tuple[Tensor, Tensor, Tensor | None] | None = None
    # In a loop of the user's own, this hands each update's TD errors to the buffer.
    on_update: Callable[[Batch, Tensor | None], None] | None = None

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.updates = 0  # gradient steps before the current call of `learn`
        self._sync = NetworkSync(self)
        self._last_added_loss = None
        if context.sequences:
            self._rebuild = context.pure(self._memories)
        if type(self).added_loss is not Agent.added_loss:
            self._last_added_loss = torch.zeros((), device=context.device)

    @abstractmethod
    def learn(self, batch: Batch) -> Update:
        """Take gradient steps on a batch whose `signals` hold the rewards. A subclass writes this."""

    def added_loss(self, rows: Rows) -> Tensor:
        """Write this to add a term to a stock agent's loss: a scalar, or a value for each of the rows.

        It is part of a pure step. Each of the agent's optimisers follows its gradient, so it is called once in each
        one's step.
        """
        raise NotImplementedError

    def state_values(self, observation: Tree) -> Tensor | None:
        """Write this to return the critic's values of `[B, ...]` observations as `[B, S]`.

        The run then logs `eval/predicted_return`.
        """
        return None

    def target_action(self, observation: Tree) -> Tensor:
        """Return the actions that this agent's TD targets assume for `[B, ...]` observations.

        The other agents' critics read them. Only an agent that offers `Trait.JOINT_ACTIONS` has this method.
        """
        raise NotImplementedError

    def make_critic_encoder(self, normalize: bool) -> int:
        """Let the critic read `network.critic_inputs`, and return the size of its `critic_features`.

        Call it in the constructor, once `self.policy` is set. If that gives `self.critic_encoder` a network, have the
        critic's optimiser train it.
        """
        if encoder := Network.of(self.context).critic_encoder(normalize):
            self.critic_encoder = encoder
        return (encoder or self.policy.encoder).size

    def critic_features(self, observation: Tree, features: Tensor | None = None) -> Tensor:
        """Return what the critic makes of `[B, ...]` observations. Pass the policy's `features` if you have them."""
        if features is None and (not self.critic_encoder or self.critic_encoder.memory_size):
            features = self.policy.encoder(observation)
        return self.critic_encoder(observation, features) if self.critic_encoder else cast(Tensor, features)

    def actor_features(self, critic_features: Tensor, batch: Batch | None) -> Tensor:
        """Return the features for an off-policy actor's loss on each window's first step, given the critic's.

        A shared encoder learns from the critic alone. One that only the actor reads learns from the actor's loss.
        """
        if self.critic_encoder is None or batch is None:
            return critic_features.detach()
        return self.policy.encoder(tree.take(batch.observation, (slice(None), 0)))

    def encoder_rates(self, lr: Rate, critic_lr: Rate) -> tuple[dict[str, Rate], dict[str, Rate]]:
        """Return the encoders' entries for `make_optimizer`, first for an off-policy actor and then for its critic."""
        if self.critic_encoder:
            return {"policy.encoder": lr}, {"critic_encoder": critic_lr}
        return {}, {"policy.encoder": critic_lr}

    def trained(self, module: Module) -> Module:
        """Put a network of your own on the device, and into the optimiser that trains the encoder."""
        if not self._sync.join_the_encoder(module.to(self.context.device)):
            raise ConfigError(f"{type(self).__name__} makes its own optimisers, so give the network to one of them.")
        return module

    def every(self, updates: int, work: Callable[[], None]) -> None:
        """Call `work` after every `updates` gradient steps.

        The call comes once `learn` has returned, so it happens at most once in each rollout.
        """
        if self.updates:
            raise ConfigError("Call every() in the constructor, so that a resume has the same work to do.")
        if updates < 1:
            raise ConfigError(f"An interval must be at least one update, not {updates}.")
        self._sync.intervals.append((updates, work))

    def reinitialize(self, *networks: nn.Module) -> None:
        """Draw new weights for networks or layers, restart their optimiser's state, and copy them to their targets."""
        for network in networks:
            self._sync.reset(network)

    def added_columns(self) -> Mapping[str, Column]:
        return self.policy.memory(self.context).columns

    def read_columns(self) -> Collection[str]:
        return READ_COLUMNS if self.context.sequences else ()

    @for_blocks
    @for_tensors
    def observe(self, step: Step) -> None:
        """See each step as it is stored."""
        for observation in step.observations():
            self.policy.encoder.accumulate(observation)
            if self.critic_encoder:
                self.critic_encoder.encoder.accumulate(self.context.spaces.without_mask(observation))

    def update(self, batch: Batch) -> Update:
        """Learn from a batch, with all that goes with it: memory, normalisation and logging.

        A loop of your own calls this.

        The observation normalisation moves only after `learn`. The first update is the exception, since it would
        otherwise learn from observations in their own units. A new actor's last layer is close to 0, so it has acted
        almost as it would have on normalised ones.
        """
        self._sync.follow_edits()
        if not self.policy.encoder.has_published():
            self.policy.encoder.publish()
        if self.critic_encoder and not self.critic_encoder.encoder.has_published():
            self.critic_encoder.encoder.publish()
        recalled = self._recalled(batch) if self.context.sequences else batch
        result = self.learn(recalled)
        interval = _DORMANCY_ROLLOUTS * result.gradient_steps if batch.fresh else _DORMANCY_UPDATES
        if self.logs_dormant_units and self.updates % max(interval, 1) < result.gradient_steps:
            self._count_dormant_units(recalled)
        self.updates += result.gradient_steps
        self.logged.add(result.metrics)
        if self._last_added_loss is not None:
            if self.updates == result.gradient_steps and not self._sync.adds_loss:
                raise ConfigError(
                    f"{type(self).__name__} has its own update, which never calls added_loss. Add it there."
                )
            self.log(added_loss=self._last_added_loss.clone())
        self.policy.encoder.publish()
        if self.critic_encoder:
            self.critic_encoder.encoder.publish()
        self._sync.do_what_is_due(self.updates - result.gradient_steps, self.updates)
        if self.on_update:
            self.on_update(batch, result.td_error)
        return result

    def td_error(self, batch: Batch, values: Tensor, target: Tensor) -> Tensor | None:
        """Log the mean and the fit of a critic's values, and return the TD errors, `[B]`, if the batch is prioritised.

        `values` is `[B, S]` or `[critics, B, S]`.
        """
        heads = self.context.heads
        self.log(value=values if heads.is_the_return else heads.in_env_units(heads.combine(values)))
        self.log_value_fit(values, target)
        if batch.weight is None:
            return None
        return heads.combine(target - values).abs().view(-1, len(target)).mean(0)

    def log_value_fit(self, values: Tensor, target: Tensor, share: Tensor | None = None) -> None:
        """Keep a batch's `[B, S]` values and targets, to log the explained variance and the value losses from them."""
        if values.requires_grad or target.requires_grad:
            values, target = values.detach(), target.detach()
        self._last_fit = values, target, share

    def describe(self) -> str | None:
        """A sentence on how the agent learns, which a run prints."""
        return None

    def metrics(self) -> dict[str, float]:
        if not (metrics := super().metrics()):
            return {}
        heads = self.context.heads
        present: dict[str, Any] = {"lr": self._sync.learning_rate(), "dormant": self.dormant_share}
        if self._last_fit:
            present |= diagnostics.value_fit(*diagnostics.of_all_ranks(*self._last_fit), heads)
            self._last_fit = None
        if heads.normalized:
            present |= {f"return_unit/{name}": unit for name, unit in zip(heads.names, heads.unit, strict=False)}
        return {name: float(value) for name, value in present.items() if value is not None} | metrics

    def measure(self, metric: str, function: Callable[[], Result]) -> Result | None:
        """Return `function()`, which calls networks for a metric, without changing them or ending the run.

        A subclass may have given a network other inputs than the stock agent's. If the call fails, this warns once and
        returns None.
        """
        networks = nn.ModuleList(part for part in vars(self).values() if isinstance(part, nn.Module))
        with torch.no_grad(), evaluating(networks):
            try:
                return function()
            except (TypeError, ValueError, AttributeError, RuntimeError) as error:
                self.context.outbox.warn_once(
                    f"{metric} is not logged, since the agent's state_values or policy fails: {error}", metric
                )
                return None

    def learned_tensors(self) -> dict[str, Tensor]:
        """The weights and normalisation of all the agent's networks, by name."""
        parts = vars(self).items()
        networks = nn.ModuleDict({name: part for name, part in parts if isinstance(part, nn.Module)})
        found = networks.state_dict() | {name: part for name, part in parts if isinstance(part, nn.Parameter)}
        return {name: value for name, value in found.items() if isinstance(value, Tensor)}

    def state_dict(self) -> dict[str, Any]:
        self._sync.follow_edits()
        return super().state_dict()

    def _after_constructor(self) -> None:
        self._sync.finish_building()

    def _count_dormant_units(self, batch: Batch) -> None:
        rows, length = batch.mask.shape
        strides = -(-rows // _DORMANCY_SAMPLE), -(-length // max(_DORMANCY_SAMPLE // rows, 1))
        spread_out = tuple(slice(None, None, stride) for stride in strides)
        observation = flatten(tree.take(batch.observation, spread_out))
        forward, encoder = functools.partial(self._run_networks, observation), self.policy.encoder
        self.dormant_share = self.measure("agent/dormant", lambda: diagnostics.dormant_share(forward, encoder))

    def _run_networks(self, observation: Tree) -> None:
        """Pass observations once through each network that learns."""
        if self.state_values(observation) is None or not self._values_use_the_actor:
            self.policy(observation)

    def _recalled(self, batch: Batch) -> Batch:
        """Add the recurrent state to each observation, so that an update needs no code for memory."""
        own, *of_targets = self._rebuild(batch)
        batch = cast(Recurrent, self.policy.encoder).recalled(batch, own)
        if of_targets:
            batch.columns["target_memory"] = of_targets[0][1]
        return batch

    def _memories(self, batch: Batch) -> list[tuple[Tensor, Tensor, Tensor]]:
        targets = [target.network for target, path in self._sync.trailed.items() if path == "policy.encoder"]
        return [cast(Recurrent, encoder).memories(batch) for encoder in (self.policy.encoder, *targets)]

    def make_optimizer(
        self,
        rates: Mapping[str, Rate],
        recipe: Recipe | None,
        max_grad_norm: float | None = None,
        weight_decay: float = 0.0,
        eps: float = 1e-8,
        beta1: float = 0.9,
    ) -> Optimizer | TorchOptimizer:
        """Make an optimiser for the networks at the paths that `rates` names, such as `policy.head`.

        A rate of None is the same as the first one. The optimiser follows later edits to the networks.
        """
        lr: Any = next(iter(rates.values()))
        groups = [{"params": self._sync.parameters([path]), "lr": rate} for path, rate in rates.items()]
        if recipe is None:
            made: Any = Optimizer(self.context, groups, lr, max_grad_norm, weight_decay, eps, beta1)
        else:
            made = TorchOptimizer(self.context, groups, lr, recipe, max_grad_norm, weight_decay)
        self._sync.groups[made] = [[path] for path in rates]
        return made

    def make_target(self, path: str, twin: nn.Module | None = None) -> Target:
        """Make a target network for the network at this path, which follows later edits to that network."""
        target = Target(operator.attrgetter(path)(self), twin)
        self._sync.trailed[target] = path
        return target

    def for_the_target(self, next_observation: Tree, batch: Batch) -> Tree:
        """Return each window's last observation for the target encoder, with that encoder's own recurrent state."""
        if self.context.sequences is None:
            return next_observation
        return next_observation | {MEMORY: batch.columns["target_memory"][:, -1]}

    def batch_for_added_loss(self, batch: Batch) -> tuple[Batch, ...]:
        """Return `(batch,)` as an extra argument of a pure step if the agent has an `added_loss`, and else `()`."""
        return () if self._last_added_loss is None else (batch,)

    def batch_for_a_second_step(self, batch: Batch) -> tuple[Batch, ...]:
        """Return `(batch,)` if an update's second step needs more than the first step's features, and else `()`."""
        return (batch,) if self.critic_encoder else self.batch_for_added_loss(batch)

    def with_added_loss(
        self,
        loss: Tensor,
        batch: Batch | None,
        features: Tensor,
        share: Tensor | None = None,
        rows: Tensor | None = None,
    ) -> Tensor:
        """`loss` plus the subclass's `added_loss`, if it has one.

        That is taken on each window's first step. With a `share` for each step, it is taken on all steps, or on `rows`.
        """
        if self._last_added_loss is None or batch is None:
            return loss
        fields = (batch.observation, batch.action, batch.reward, batch.next_observation)
        fields = tree.take(fields, (slice(None), 0)) if share is None else flatten(fields)
        added = self.added_loss(Rows._make([*(fields if rows is None else tree.take(fields, rows)), features]))
        if not isinstance(added, Tensor):
            added = loss.new_full((), added or 0)
        elif added.ndim:
            per_row = added.reshape(len(features), -1).mean(1)
            added = per_row.mean() if share is None else (per_row * share).sum()
        self._sync.adds_loss = True
        self._last_added_loss.copy_(added.detach())
        return loss + added
