"""A run's policy, apart from the run."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from longrein.actor import Player
from longrein.assembly.components import (
    config_of_group,
    context_of_group,
    evaluation_envs,
    make_agent,
    make_hooks,
    roster_of,
)
from longrein.assembly.env_check import require_same_spaces
from longrein.assembly.policy_files import load_structure, of_group, policy_file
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
from longrein.store import tensor_files
from longrein.store.directory import RunDirectory

log = logging.getLogger(__name__)


def load(run_dir: str | Path, best: bool = False, **options: Any) -> "SavedPolicy":
    """Load a run's policy for the user, and say if its code has been edited since."""
    policy = SavedPolicy(run_dir, best, **options)
    if policy.edits:
        log.warning(f"{', '.join(policy.edits)} changed after this policy was trained.")
    return policy


class SavedPolicy:
    """A run's trained policy, as `longrein.load` returns it. It runs on the CPU, and needs no env or checkpoint."""

    _sums: dict[str, str] | None = None  # the entries of the info that its reward signals had summed, by their names
    history: History | None = None  # with `env.history`
    _stack: Tree = None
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
            self.network = make_agent(self.config, self.context)[0].policy.eval()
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
        except MisfitError as error:
            raise LongreinError(f"{path} does not fit this code: {error}.") from error
        for module in self.network.modules():
            if isinstance(module, MLP):
                module.flattens_windows = saved.get("flattens_windows", True)
            elif isinstance(module, Normalizer):
                module.centres_in_float64 = saved.get("centres_in_float64", True)
        self.reset()

    def _take_a_seat(self, context: Context, agent: str | None) -> tuple[Context, str]:
        """Become one agent's policy, and return the context and the name of its group."""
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
        """Those parts of one observation, as the env gives it."""
        if self.history is None:
            return self.seat.own_spaces(self.inputs) if self.seat else self.inputs
        single = self.history.single
        return single if self.hooks.by_name else Views.of(single, self.config["network"]).actor

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if not isinstance(state.get("_player"), Player):  # An earlier release pickled it.
            self.inputs = self.spaces
            self.reset()

    def player(self, count: int) -> Player:
        return Player(self.context, self.network, self.hooks, count)

    def reset(self) -> None:
        """Call this when an episode begins."""
        self._player = self.player(1)
        self._last: np.ndarray | None = None
        self._stack = None

    def act(self, observation: Tree, reward: float | None = None, action_mask: Any = None) -> Any:
        """The action for a raw observation. Of a Dict, it needs only the parts that the actor reads.

        With `env.history`, give it only the newest observation. It keeps the earlier ones itself.

        A policy that reads rewards needs the previous step's `reward`, except at an episode's start. One that learned
        with masks needs `action_mask`, unless that is part of the observation.
        """
        if reward is None and self._last is not None and self._player.actor.memory.reads_rewards:
            raise LongreinError(
                "This policy reads the last reward, so call act(observation, reward). If an episode has just begun, "
                "call reset() first."
            )
        if self.spaces.masked:
            if action_mask is None and (action_mask := next(iter(masks.offered(observation, None)), None)) is None:
                raise LongreinError("This policy learned with action masks, so pass act() the action_mask.")
            legal = masks.checked(action_mask, self.spaces.actions, np.zeros(1, bool))[0]
            observation = {OWN: observation, MASK: legal}
        elif action_mask is not None:
            raise LongreinError("This policy learned without env.action_mask=true, and takes no action_mask.")
        batch = self.single_inputs.new_observations(1)
        put_checked(batch, 0, observation, self.single_inputs.layout)
        if self.seat:
            batch = self.seat.extended(batch)
        if self.history:
            batch = self.history.first(batch) if self._stack is None else self.history.pushed(self._stack, batch)
        if self._last is not None:
            self._player.record(self._last, np.full(1, 0.0 if reward is None else reward, np.float64))
            self._last = None  # If this observation is refused, the next call must not record the step again.
        self._last = self._player.act(batch)
        self._stack = batch if self.history else None
        (action,) = self.spaces.for_envs(self._last.copy())
        return tree.apply(lambda part: part if isinstance(part, np.ndarray) else int(part), action)

    def evaluate(
        self, episodes: int | None = None, make_env: Callable[[], gymnasium.Env] | None = None, name: str | None = None
    ) -> Scores:
        """On the seeds of the run's evaluations, unless those chose this policy. `name` picks one of `eval.envs`."""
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
