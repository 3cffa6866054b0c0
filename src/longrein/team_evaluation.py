"""Episodes of an env with several agents, on fixed seeds and against fixed opponents."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import PurePath
from typing import Any

import numpy as np

from longrein.core import randomness
from longrein.core.component import Context
from longrein.core.groups import Roster, Status
from longrein.core.settings import Eval
from longrein.envs import GymEnv
from longrein.envs.checking import Inspector
from longrein.envs.vector import VectorEnv
from longrein.evaluation import Scores, step_limit
from longrein.lineup import Lineup, Member
from longrein.sources.agent_totals import AgentTotals

Figures = dict[str, np.ndarray]  # a value for each episode that has the figure


def rating(wins: float, draws: float, losses: float) -> float:
    """The Elo difference that explains these results. One more draw is counted, so that it is always finite."""
    return 400 * math.log10((wins + (draws + 1) / 2) / (losses + (draws + 1) / 2))


class TeamEvaluation:
    """Plays the evaluation episodes of several agents, as `Evaluation` does for one.

    In a game with sides, `members` play each seed from both sides against each of the `opponents`. An opponent without
    members acts at random.

    Metrics:
        return: With several agents, the mean over those that the policy played.
        GROUP/return: The mean return of one group's agents.
        win_rate: With `env.opponent`, the share of the games in which the policy's side had the higher return.
        draw_rate: The share in which the returns were equal.
        loss_rate: The share in which it had the lower return.
        rating: The Elo rating that these results give, if the opponents' is 0.
        vs_NAME/METRIC: With several opponents, the return, the rates and the rating against one of them.
    """

    def __init__(
        self,
        roster: Roster,
        members: Sequence[Member],
        opponents: Mapping[str, Sequence[Member]],
        context: Context,
        settings: Eval,
        each_step: Callable[[], None] = lambda: None,
        held_out: bool = False,
        sums: Mapping[str, str] | None = None,
    ) -> None:
        self._roster, self._members, self._opponents, self._seed = roster, members, opponents, context.seed
        self._settings, self._each_step, self._sums, self._warn = settings, each_step, sums, context.outbox.warn_once
        self._stream = "held-out evaluation" if held_out else "evaluation"

    def one_game(self, recipe: GymEnv) -> Scores:
        """Play the episodes from the first side only, against the last of the opponents."""
        return self._against(dict([*self._opponents.items()][-1:]), (0,), recipe)

    def on(self, recipe: GymEnv, *_: Any) -> Scores:
        return self._against(self._opponents, (0, 1), recipe)

    def _against(self, opponents: Mapping[str, Sequence[Member]], sides: Sequence[int], recipe: GymEnv) -> Scores:
        with randomness.isolated(self._seed, f"{self._stream} globals"), ExitStack() as modes:
            for member in self._members:
                modes.enter_context(member.policy.evaluating())
            if self._roster.sides is None:
                return _scores(self._episodes(recipe, np.ones(len(self._roster.agents), bool), ()))
            results = [
                _joined([self._episodes(recipe, self._roster.sides == side, opponent) for side in sides])
                for opponent in opponents.values()
            ]
        scores = _scores(_joined(results))
        if len(results) > 1:
            for name, figures in zip(_short_names(opponents), results, strict=True):
                against = {"return": figures["return"].mean(), **_results(figures["lead"])}
                scores.measures.update({f"vs_{name}/{key}": value for key, value in against.items()})
        return scores

    def _episodes(self, recipe: GymEnv, ours: np.ndarray, opponent: Sequence[Member]) -> Figures:
        episodes = self._settings["episodes"]
        width = min(self._settings["num_envs"] or recipe.evaluation_width(), episodes)
        seeds, waves = randomness.seeds(self._seed, self._stream, episodes), []
        with ExitStack() as stack:
            for start in range(0, episodes, width):
                if len(wave := seeds[start : start + width]) < width or not start:
                    stack.close()
                    envs = stack.enter_context(closing(recipe.vector(wave, workers=0)))
                waves.append(self._wave(recipe, envs, wave, np.tile(ours, (len(wave), 1)), opponent))
        return _joined(waves)

    def _wave(
        self, recipe: GymEnv, envs: VectorEnv, seeds: list[int], ours: np.ndarray, opponent: Sequence[Member]
    ) -> Figures:
        roster, count = self._roster, len(seeds)
        lineups = [
            (Lineup(roster, members, count, randomness.stream(seeds[0], f"evaluation {name}")), agents)
            for name, members, agents in (("samples", self._members, ours), ("opponent", opponent, ~ours))
        ]
        totals, inspect = AgentTotals(roster, count, recipe.info, self._sums), Inspector(envs.spaces(), self._warn)
        limit = self._settings["max_steps"] or recipe.max_episode_steps or step_limit(self._settings, envs)
        joint, running, cut = envs.reset(seeds), np.ones(count, bool), np.zeros(count, bool)
        inspect(joint, totals.lengths)
        while running.any():
            self._each_step()
            acting, actions = Status.of(joint).acting, roster.no_actions(count)
            for lineup, agents in lineups:
                lineup.act(joint, acting & agents, actions)
            outcome = envs.step(roster.joint_action(actions))
            inspect(outcome.next_observation, totals.lengths + 1)
            totals.add(acting, status := Status.of(outcome.next_observation), outcome.info, running)
            for lineup, _ in lineups:
                lineup.record(status)
            running &= ~(outcome.terminated | outcome.truncated)
            cut |= running & (totals.lengths >= limit)
            running &= ~cut
            joint = outcome.next_observation if outcome.upcoming is None else outcome.upcoming
        figures, unseen = totals.take(np.ones(count, bool), ours), totals.tally.unseen()
        return {name: values for name, values in figures.items() if name not in unseen} | {"unfinished": cut}


def _joined(parts: Sequence[Figures]) -> Figures:
    columns = defaultdict(list)
    for name, values in (item for part in parts for item in part.items()):
        columns[name].append(values)
    return {name: np.concatenate(values) for name, values in columns.items()}


def _scores(figures: Figures) -> Scores:
    others = dict(figures)
    returns, lengths, cut = (others.pop(name) for name in ("return", "length", "unfinished"))
    results = _results(others.pop("lead")) if "lead" in others else {}
    return Scores(returns, lengths, int(cut.sum()), results | {name: each.mean() for name, each in others.items()})


def _results(leads: np.ndarray) -> dict[str, float]:
    counts = [int(each.sum()) for each in (leads > 0, leads == 0, leads < 0)]
    rates = {f"{name}_rate": count / len(leads) for name, count in zip(("win", "draw", "loss"), counts, strict=True)}
    return rates | {"rating": rating(*counts)}


def _short_names(paths: Mapping[str, Any]) -> list[str]:
    """Name each opponent after its directory, with a number where that does not tell them apart."""
    names = [PurePath(path).name for path in paths]
    return [f"{name}_{number}" if names.count(name) > 1 else name for number, name in enumerate(names)]
