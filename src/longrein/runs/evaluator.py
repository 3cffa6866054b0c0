"""Playing and filming a run's current policy."""

import logging
from collections.abc import Callable, Mapping
from typing import Any, cast

from longrein.assembly.components import evaluation_envs, make_env
from longrein.core import randomness
from longrein.core.outbox import Video
from longrein.core.settings import Config, Eval
from longrein.envs import filming
from longrein.envs.kept import KeptEnvs
from longrein.evaluation import Evaluation, Forecast
from longrein.hooks import Hooks
from longrein.loop import Experiment
from longrein.reward_signals import Extrinsic
from longrein.sources.agents_source import AgentsSource
from longrein.team_evaluation import TeamEvaluation

log = logging.getLogger(__name__)


class Evaluator:
    """Plays a run's policy on its evaluation envs, in this process. Nothing of it goes into a checkpoint."""

    def __init__(self, experiment: Experiment, config: Config) -> None:
        self._experiment, self._config = experiment, config
        self.envs = evaluation_envs(config)  # by the prefix of their metrics, which is empty for the main env
        self._kept = KeptEnvs()

    def play(
        self, each_step: Callable[[], None], hooks: Hooks | None, held_out: bool, previous: Mapping[str, float]
    ) -> dict[str, float]:
        """Return the metrics on all the envs. A warning that held for the `previous` metrics is not repeated."""
        experiment, metrics = self._experiment, dict[str, float]()
        evaluation = self._evaluation(each_step, hooks or experiment.hooks, held_out)
        for prefix, recipe in self.envs.items():
            scores = evaluation.on(recipe, None if prefix or held_out else self._forecast(), self._kept)
            if scores.unfinished and f"{prefix}unfinished" not in previous:
                log.warning(scores.warning())
            metrics |= {f"{prefix}{name}": value for name, value in scores.metrics().items()}
        for name in experiment.signals.entries_that_have_come():
            metrics.setdefault(name, 0.0)  # The env reports this entry, but did not in these episodes.
        return metrics

    def video(self) -> Video:
        """Film the first evaluation episode. In a game, that is on the first side and against the last opponent."""
        recipe: Any = make_env(self._config)

        def play(env: Any) -> None:
            recipe.make, recipe.exclusive = lambda: env, False
            self._evaluation(lambda: None, self._experiment.hooks, False, episodes=1).one_game(recipe)

        with randomness.isolated(self._config["seed"], "video"):
            return Video("eval/video", filming.film(make_env(self._config), play)[0])

    def close(self) -> None:
        self._kept.close()

    def _evaluation(
        self, each_step: Callable[[], None], hooks: Hooks, held_out: bool, **changes: Any
    ) -> Evaluation | TeamEvaluation:
        agent, source = self._experiment.agent, self._experiment.source
        settings = cast(Eval, self._config["eval"] | changes)
        shared = settings, each_step, held_out, self._experiment.signals.sums
        if not isinstance(source, AgentsSource):
            return Evaluation(agent.context, agent.policy, hooks, *shared)
        members = source.members(settings["stochastic"], settings["epsilon"])
        opponents = {"random": (), **source.opponents.fixed} if source.opponents else {}
        return TeamEvaluation(source.roster, members, opponents, source.context, *shared)

    def _forecast(self) -> Forecast | None:
        """Return a `Forecast`, or None unless the critic's first head predicts the env's unchanged episodic return."""
        agent, signal = self._experiment.agent, self._experiment.signals.by_name.get("extrinsic")
        is_changed = any(hook.changes_rewards for hook in self._experiment.hooks.by_name.values())
        if type(signal) is not Extrinsic or signal.clip is not None or not signal.episodic or is_changed:
            return None
        return Forecast(
            lambda inputs: agent.measure("eval/predicted_return", lambda: agent.state_values(inputs)),
            agent.context.heads,
        )
