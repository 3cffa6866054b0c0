"""Loading the policies of all of a run's agents, to use them outside the run."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium

from longrein.assembly.components import evaluation_envs, roster_of
from longrein.assembly.policy_files import policy_file
from longrein.assembly.saved_policy import SavedPolicy
from longrein.assembly.stored import config_of
from longrein.config import catalog
from longrein.core.groups import Roster
from longrein.core.spaces import Spaces
from longrein.envs.multi_agent import KINDS_OF_OPPONENT
from longrein.errors import ConfigError
from longrein.evaluation import Scores
from longrein.lineup import Member
from longrein.store import tensor_files
from longrein.store.directory import RunDirectory
from longrein.team_evaluation import TeamEvaluation


class SavedTeam:
    """The policies of a run with several agents, to evaluate or to use as opponents. Call `meet` before `evaluate`."""

    def __init__(self, run_dir: str | Path, best: bool = False, step: int | None = None) -> None:
        directory = RunDirectory.open(run_dir)
        saved, self.config = tensor_files.load_policy(policy_file(directory, best, step)), config_of(directory)
        if "groups" not in saved:
            raise ConfigError(f"{directory.path} has only one agent, so it cannot be an opponent.")
        self.roster, self._sums = roster_of(self.config, Spaces.from_description(saved["spaces"])), saved.get("sums")
        self._policies = [SavedPolicy(run_dir, best, step=step, agent=each.agents[0]) for each in self.roster.groups]
        self.step, self.was_chosen, self.edits = (
            getattr(self._policies[0], name) for name in ("step", "was_chosen", "edits")
        )
        self.opponents: dict[str, Sequence[Member]] = {}

    def members(self) -> list[Member]:
        """Return each group's policy, with the run's `eval.stochastic` and `eval.epsilon`."""
        way = self.config["eval"]["stochastic"], self.config["eval"]["epsilon"]
        pairs = zip(self.roster.groups, self._policies, strict=True)
        return [Member(group, policy.context, policy.network, *way) for group, policy in pairs]

    def meet(self, opponent: str | None) -> None:
        """Choose the opponent: a run's directory, or `random`. With None, use those of the run's evaluations."""
        if opponent:
            self.roster.sides = self.roster.two_sides()
            self.opponents = {opponent: () if opponent == "random" else _members(opponent, self.roster)}
        elif self.roster.sides is not None:
            self.opponents = {"random": (), **other_runs(self.config, self.roster)}

    def evaluate(
        self, episodes: int | None = None, make_env: Callable[[], gymnasium.Env] | None = None, name: str | None = None
    ) -> Scores:
        """Play evaluation episodes and return their scores, as `SavedPolicy.evaluate` does.

        With `make_env`, the team plays only the first side, against one opponent.
        """
        recipe: Any = evaluation_envs(self.config)[f"{name}/" if name else ""]
        roster, opponents = roster_of(self.config, recipe.spaces()), self.opponents
        roster.require_same_agents(self.roster, "The policy")
        roster.sides = roster.two_sides() if opponents else None
        if make_env:
            recipe.make, recipe.exclusive, recipe.batched = make_env, False, False
        settings = self.config["eval"].copy()
        settings["episodes"] = episodes or settings["episodes"] or catalog.root()["eval"]["episodes"]
        parts = roster, self.members(), opponents, self._policies[0].context
        evaluation = TeamEvaluation(*parts, settings, held_out=self.was_chosen, sums=self._sums)
        return evaluation.one_game(recipe) if make_env else evaluation.on(recipe)


def other_runs(config: Mapping[str, Any], roster: Roster) -> dict[str, Sequence[Member]]:
    """Load the policies of the runs that `env.opponent` and `eval.opponents` name, keyed by directory."""
    names = [config["env"]["opponent"], *config["eval"]["opponents"]]
    return {name: _members(name, roster) for name in dict.fromkeys(names) if name and name not in KINDS_OF_OPPONENT}


def _members(run: str, roster: Roster) -> list[Member]:
    team = SavedTeam(run)
    roster.require_same_agents(team.roster, f"The opponent {run}")
    return team.members()
