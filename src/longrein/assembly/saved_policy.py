"""Loading a run's policy, to use it outside the run."""

import copy
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch

from longrein.actor import Player
from longrein.agents import Agent
from longrein.assembly.components import (
    config_of_group,
    context_of_group,
    evaluation_envs,
    make_agent,
    make_hooks,
    roster_of,
)
from longrein.assembly.env_check import require_same_spaces
from longrein.assembly.policy_files import critics_of, load_structure, of_group, policy_file
from longrein.assembly.stored import config_of
from longrein.config import catalog
from longrein.core import tree
from longrein.core.component import Context
from longrein.core.groups import Seat
from longrein.core.heads import Heads
from longrein.core.history import History
from longrein.core.spaces import MASK, OWN, Spaces
from longrein.core.state.strictly import MisfitError, entry, load_module
from longrein.core.tree import Tree
from longrein.core.views import Views
from longrein.envs import masks
from longrein.envs.checking import put_checked
from longrein.errors import ConfigError, LongreinError
from longrein.evaluation import Evaluation, Scores
from longrein.networks import MLP
from longrein.networks.normalizer import Normalizer
from longrein.networks.policy import StochasticActor
from longrein.store import tensor_files
from longrein.store.directory import RunDirectory

log = logging.getLogger(__name__)


def load(run_dir: str | Path, best: bool = False, **options: Any) -> "SavedPolicy":
    """Load a run's policy, and warn if the user's code has been edited since it was trained."""
    policy = SavedPolicy(run_dir, best, **options)
    if policy.edits:
        log.warning(f"{', '.join(policy.edits)} changed after this policy was trained.")
    return policy


class SavedPolicy:
    """A run's trained policy, as `longrein.load` returns it. It runs on the CPU, and needs no env or checkpoint."""

    _sums: dict[str, str] | None = None  # the info keys that its reward signals sum, by signal name
    history: History | None = None  # with `env.history`
    _stack: Tree = None
    _begins: np.ndarray | None = None  # the envs whose next observation begins an episode
    _agent: Agent | None = None  # if its critics were saved
    seat: Seat | None = None  # with several agents

    def __init__(
        self,
        run_dir: str | Path,
        best: bool = False,
        target_return: float | None = None,
        step: int | None = None,
        agent: str | None = None,
    ) -> None:
        directory = RunDirectory.open(run_dir)
        path = policy_file(directory, best, step)
        saved = tensor_files.load_policy(path)
        self.config = config_of(directory)
        if target_return is not None:
            if "target_return" not in self.config["agent"]:
                raise ConfigError(f"agent={self.config['groups']['agent']} does not take a target return.")
            self.config["agent"]["target_return"] = target_return
        self.step: int = saved["step"]
        self.was_chosen = best and saved.get("was_chosen", True)  # by its return on the run's evaluation seeds
        self._sums = saved.get("sums")
        self.edits = directory.edits()  # the user's files that have changed since
        self.spaces = Spaces.from_description(saved["spaces"])
        context, group = Context(self.spaces, seed=self.config["seed"]), ""
        if "groups" in saved:
            context, group = self._take_a_seat(context, agent)
        elif agent is not None:
            raise ConfigError(f"{directory.path} has only one agent, so leave its name out.")
        saved = saved | of_group(saved, group)
        self.history = History.of(self.spaces)
        context = replace(context, heads=Heads.from_description(saved["heads"]), window=saved["window"])
        context.clock.total = self.config["steps"]
        context.clock.advance(self.step)
        observers = {name: self.config["hook"][name] for name in saved["hooks"]["by_name"]}
        context = replace(context, load_policy=SavedPolicy)
        try:
            self.hooks, self.context = make_hooks(observers, context)
            made = make_agent(self.config, self.context)[0]
            self.network, self._agent = made.policy.eval(), made if "critics" in saved else None
        except Exception:  # A constructor of the user's may have read something that is no longer there.
            if not directory.structure_file.exists() or target_return is not None:
                raise
            self.network, self.hooks = load_structure(directory, context, group)
            spaces = [context.spaces, *(hook.shown for hook in self.hooks.by_name.values())]
            self.context = replace(context, spaces=spaces[-1])
        try:
            with entry("hooks"):
                self.hooks.load_state_dict(saved["hooks"])
            with entry("policy"):
                load_module(self.network, saved["policy"])
            if self._agent:
                for name, critic in critics_of(self._agent).items():
                    with entry(f"critics.{name}"):
                        load_module(critic.eval(), saved["critics"].get(name, {}))
        except MisfitError as error:
            raise LongreinError(f"{path} does not fit this code: {error}.") from error
        for module in self.network.modules():
            if isinstance(module, MLP):
                module.flattens_windows = saved.get("flattens_windows", True)
            elif isinstance(module, Normalizer):
                module.centres_in_float64 = saved.get("centres_in_float64", True)
        self.reset()

    def _take_a_seat(self, context: Context, agent: str | None) -> tuple[Context, str]:
        """Narrow the config and the spaces to one agent, and return its group's context and name."""
        roster = roster_of(self.config, self.spaces)
        if agent is None and len(roster.groups) == 1 and not roster.groups[0].is_indexed:
            agent = roster.agents[0]
        if str(agent) not in roster.agents:
            cause = "This run's agents have different policies" if agent is None else f"This run has no agent {agent}"
            raise ConfigError(f"{cause}. Name one of {', '.join(roster.agents)}, with agent=NAME or --agent NAME.")
        group = roster.group_of(str(agent))
        self.config, self.spaces = config_of_group(self.config, group.name), group.spaces
        self.seat = group.seat(str(agent))
        return context_of_group(context, roster, group), group.name

    @cached_property
    def inputs(self) -> Spaces:
        """The spaces with only the parts of an observation that the policy needs. A hook may need any of them."""
        return self.spaces if self.hooks.by_name else Views.of(self.spaces, self.config["network"]).actor

    @cached_property
    def single_inputs(self) -> Spaces:
        """Like `inputs`, but as the env gives them: without `env.history`, and without parts that a group adds."""
        if self.history is None:
            return self.seat.own_spaces(self.inputs) if self.seat else self.inputs
        single = self.history.single
        return single if self.hooks.by_name else Views.of(single, self.config["network"]).actor

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the agent, which cannot be pickled. So a copy can act, but has no critic."""
        return vars(self) | {"_agent": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if not isinstance(state.get("_player"), Player):  # An earlier release pickled it.
            self.inputs = self.spaces
            self.reset()

    def player(self, count: int) -> Player:
        return Player(self.context, self.network, self.hooks, count)

    def reset(self, ended: Any = None) -> None:
        """Call this when an episode begins. With `act_batch`, `ended` says in which envs one does."""
        if ended is None:
            self._player = self.player(1)
            self._last: np.ndarray | None = None
            self._stack, self._begins = None, None
        elif self._last is not None:
            if np.shape(ended) != self._last.shape[:1]:
                raise LongreinError(f"reset needs a flag for each of {len(self._last)} envs, but got {ended!r:.40}.")
            self._begins = np.asarray(ended, bool) | (False if self._begins is None else self._begins)

    def act(self, observation: Tree, reward: float | None = None, action_mask: Any = None) -> Any:
        """Return the action for a raw observation. A Dict needs only the parts that the actor reads.

        With `env.history`, give it only the newest observation. It keeps the earlier ones itself.

        A policy that reads rewards needs the previous step's `reward`, except at an episode's start. One that learned
        with masks needs `action_mask`, unless that is part of the observation.
        """
        (action,) = self.spaces.for_envs(self._advance(self._batch(observation, action_mask), reward))
        return tree.apply(lambda part: part if isinstance(part, np.ndarray) else int(part), action)

    def act_batch(self, observations: Tree, rewards: Any = None, action_masks: Any = None) -> Tree:
        """The actions for a batch of observations, in the form that a Gymnasium vector env gives and takes.

        A policy with memory or `env.history` follows one env in each row. Call `reset(ended)` when episodes end.
        """
        first = tree.leaves(observations)[0]
        actions = self._advance(self._batch(observations, action_masks, len(first) if np.ndim(first) else 1), rewards)
        return self.spaces.nested.nest(actions) if self.spaces.nested else actions

    def probabilities(self, observation: Tree, reward: float | None = None, action_mask: Any = None) -> np.ndarray:
        """Return the probability of each discrete action.

        It takes the arguments of `act` and does not advance the policy's memory, so call it before `act`. A
        deterministic policy gives its action a probability of 1. For a MultiDiscrete action, the distributions of its
        entries are concatenated.
        """
        if (actions := self.spaces.actions).kind not in ("discrete", "multi-discrete"):
            raise LongreinError("Only discrete actions have probabilities, and this policy has continuous ones.")
        inputs = self._peek(self._batch(observation, action_mask), reward)
        if isinstance(self.network, StochasticActor):
            parts = self.network.run(self.network.logits, inputs)[0].double().split(actions.counts.ravel().tolist())
            return torch.cat([part.softmax(0) for part in parts]).numpy()
        return np.isin(np.arange(actions.size), actions.first_columns + self.network.act(inputs).ravel()).astype(float)

    def value(self, observation: Tree, reward: float | None = None, action_mask: Any = None) -> float:
        """The critic's estimate of the discounted return from an observation, in the env's units.

        It takes what `act` takes, with the parts that only the critic reads, and changes no memory. Several reward
        signals are added up by their strengths, and SAC's value includes its entropy bonus.
        """
        if self._agent is None or self.config["network"].get("central_critic", "none") != "none":
            raise LongreinError(
                "This policy has no critic that can be asked alone. A central critic needs the other agents, and a "
                "copy of a policy, or one from before Longrein 0.3, has none. longrein.open(run) has the whole agent."
            )
        whole = self.history.single if self.history else self.seat.own_spaces(self.spaces) if self.seat else self.spaces
        inputs = self._peek(self._batch(observation, action_mask, spaces=whole), reward)
        with torch.no_grad():
            if (values := self._agent.state_values(inputs)) is None:
                raise LongreinError(f"agent={self.config['groups']['agent']} learns no values.")
        return float(self.context.heads.in_env_units(self.context.heads.combine(values)))

    def _batch(self, observation: Tree, mask: Any, count: int | None = None, spaces: Spaces | None = None) -> Tree:
        """Check and copy one raw observation or, with `count`, a batch of them."""
        spaces, rows = spaces or self.single_inputs, 0 if count is None else slice(None)
        if spaces.masked:
            if mask is None and (mask := next(iter(masks.offered(observation, None)), None)) is None:
                raise LongreinError("This policy learned with action masks, so pass act() the action_mask.")
            observation = {
                OWN: observation,
                MASK: masks.checked(mask, spaces.actions, np.zeros(count or 1, bool))[rows],
            }
        elif mask is not None:
            raise LongreinError("This policy learned without env.action_mask=true, and takes no action_mask.")
        batch = spaces.new_observations(count or 1)
        put_checked(batch, rows, observation, spaces.layout)
        return self.seat.extended(batch) if self.seat else batch

    def _advance(self, batch: Tree, reward: Any) -> np.ndarray:
        player, batch = self._ready_for(batch, reward)
        self._last = player.act(batch)  # Nothing has changed so far, in case this refuses the observation.
        self._player, self._stack, self._begins = player, batch if self.history else None, None
        return self._last.copy()

    def _peek(self, batch: Tree, reward: Any) -> Tree:
        """Return the network's inputs for a batch, without changing the policy's memory."""
        player, batch = self._ready_for(batch, reward)
        player.act(batch)
        return player.inputs

    def _ready_for(self, batch: Tree, reward: Any) -> tuple[Player, Tree]:
        """Return a copy of the player that has taken in the last step, and the batch with its history."""
        player, last, count = copy.copy(self._player), self._last, len(tree.leaves(batch)[0])
        begins = np.zeros(count, bool) if self._begins is None else self._begins
        if last is None or (player.carry is None and not self.history):
            player.carry = player.actor.memory.start(count)
            return player, self.history.first(batch) if self.history else batch
        if len(last) != count:
            raise LongreinError(f"This policy remembers {len(last)} envs, and now got {count}. Call reset() first.")
        if reward is None and player.actor.memory.reads_rewards and not begins.all():
            raise LongreinError(
                "This policy reads the last reward, so call act(observation, reward). If an episode has just begun, "
                "call reset() first."
            )
        player.record(last, np.full(count, 0.0 if reward is None else reward, np.float64))
        player.reset(begins)
        if self.history:
            first = self.history.first(batch)
            batch = tree.where(begins, first, self.history.pushed(_filled_in(self._stack, first), batch))
        return player, batch

    def evaluate(
        self, episodes: int | None = None, make_env: Callable[[], gymnasium.Env] | None = None, name: str | None = None
    ) -> Scores:
        """Play evaluation episodes and return their scores. `name` picks one of `eval.envs`.

        The seeds are those of the run's evaluations. If those selected this policy as the best, held-out seeds are
        used.
        """
        if self.seat:
            raise ConfigError("One of several agents cannot be evaluated alone. Use: longrein eval RUN")
        recipe: Any = evaluation_envs(self.config)[f"{name}/" if name else ""]
        if make_env is None:
            require_same_spaces(self.inputs, recipe, may_show_more=self.inputs is not self.spaces)
        else:
            recipe.make, recipe.exclusive, recipe.batched = make_env, False, False
        settings = self.config["eval"].copy()
        settings["episodes"] = episodes or settings["episodes"] or catalog.root()["eval"]["episodes"]
        parts = self.context, self.network, self.hooks
        return Evaluation(*parts, settings, held_out=self.was_chosen, sums=self._sums).on(recipe)


def _filled_in(stack: Tree, others: Tree) -> Tree:
    """Return the stack with its missing parts, which only the critic reads, taken from `others`."""
    if not isinstance(others, dict):
        return stack
    return {key: _filled_in(stack[key], part) if key in stack else part for key, part in others.items()}
