"""A run's figures: its log entries, its best policy so far, and the results in its summary."""

import copy
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

from longrein.assembly.policy_files import agents_of, of_group, snapshot
from longrein.core.settings import Config
from longrein.core.state import Stateful
from longrein.core.state.strictly import require_entries
from longrein.hooks import Hooks
from longrein.loop import Experiment
from longrein.runs import health, judging
from longrein.runs.evaluator import Evaluator
from longrein.runs.judging import Plateau
from longrein.sources.tally import SUCCESS
from longrein.store.directory import excess


class RunMetrics(Stateful):
    """Evaluates the policy and builds log entries. The step count alone decides when, so a resume changes no entry.

    Metrics:
        step: The number of environment steps so far, over all envs. With `dataset`, the gradient steps.
        updates: The number of the agent's gradient steps so far.
        time/seconds: The time since the run began, with its evaluations.
        time/steps_per_second: The speed since the entry before, without evaluations.
    """

    transient = (
        "_experiment",
        "_config",
        "_evaluator",
        "_log_every",
        "_eval_every",
        "best",
        "_on_rank_zero",
        "_world",
    )

    # The run's `steps` setting when it stopped early, and the reason. Instances have this attribute only from then on.
    ending: tuple[int, str] | None = None

    criterion: float | None = None  # the latest value of `eval.best_by`, if training logs it
    plateau: Plateau | None = None  # with `eval.patience`
    asked_to_end: str | None = None  # With several processes, a request to stop waits here for the next log entry.

    def __init__(
        self,
        experiment: Experiment,
        config: Config,
        evaluator: Evaluator,
        on_rank_zero: Callable[..., dict[str, float]],
    ) -> None:
        """`on_rank_zero` is `Agreement.on_rank_zero`, which has rank 0 play the evaluations."""
        self._on_rank_zero, self._world = on_rank_zero, experiment.agent.context.world
        self._experiment, self._config, self._evaluator = experiment, config, evaluator
        self._spaces = experiment.env_spaces or experiment.agent.context.spaces
        self._log_every, self._eval_every = config["log"]["every"], config["eval"]["every"]
        self.row_step = 0
        self.row_seconds = 0.0
        self.train_return: float | None = None
        self.train_measures: dict[str, float] = {}  # success and the keys of `env.info`
        self.evaluation: dict[str, float] = {}
        self.best: dict[str, Any] | None = None  # the policy that evaluated best

    @property
    def ended_because(self) -> str | None:
        """Why the run stopped early, or None. Raising `steps` lets such a run continue."""
        return self.ending[1] if self.ending and self._experiment.clock.total <= self.ending[0] else None

    def is_over(self) -> bool:
        clock, outbox = self._experiment.clock, self._experiment.agent.context.outbox
        if outbox.ending is not None and clock.step < clock.total:
            reason, outbox.ending = outbox.ending or "no reason was given", None
            if self._world.is_connected:
                self.asked_to_end = reason
            else:
                self.ending = clock.total, reason
        return clock.step >= clock.total or bool(self.ending and self.ended_because)

    def row_due(self) -> bool:
        return self._crossed(self._log_every) or self._crossed(self._eval_every)

    def row(self, seconds: Callable[[], float]) -> dict[str, Any]:
        """Build a log entry, evaluating first if that is due. If the evaluation is interrupted, nothing has changed."""
        experiment, step = self._experiment, self._experiment.clock.step
        health.require_healthy(experiment)
        self._agree_on_ending()
        experiment.signals.agree_on_entries()
        row: dict[str, Any] = {"step": step, "updates": experiment.updates}
        candidate = None
        speed = (step - self.row_step) / max(seconds() - self.row_seconds, 1e-9)
        if self._config["eval"]["episodes"] and self._crossed(self._eval_every):
            candidate = self._evaluate()
            row |= self._evaluated()
        for prefix, component in experiment.components().items():
            if self._world.is_connected:
                component.logged.pool()
            row |= {f"{prefix}/{name}": value for name, value in component.metrics().items()}
        self.train_return = row.get("episode/return", self.train_return)
        measures = dict.fromkeys([SUCCESS, *self._evaluator.envs[""].info, *experiment.signals.sums])
        self.train_measures |= {key: row[f"episode/{key}"] for key in measures if f"episode/{key}" in row}
        self.row_step, self.row_seconds = step, seconds()
        row |= {"time/seconds": round(self.row_seconds, 3), "time/steps_per_second": float(f"{speed:.5g}")}
        row = experiment.hooks.see(self._world.first(row))
        if not (metric := self._config["eval"]["best_by"]).startswith("eval/") and row.get(metric) is not None:
            self.criterion = row[metric]
        if candidate:
            self._judge(candidate, row)
        self._agree_on_ending()
        return row

    def policy(self) -> dict[str, Any]:
        return snapshot(self._experiment, self._spaces)

    def results(self) -> dict[str, Any]:
        experiment = self._experiment
        return {
            "steps": experiment.clock.step,
            "total_steps": experiment.clock.total,
            "updates": experiment.updates,
            "eval_return": self.evaluation.get("return"),
            "eval_return_std": self.evaluation.get("return_std"),
            **({"eval_unfinished": int(cut)} if (cut := self.evaluation.get("unfinished")) else {}),
            "best_eval_return": self._best_return(),
            **self._limit_results(),
            "train_return": self.train_return,
            **self.measures(),
            "measures": list(self.measures()),
            "ended_because": self.ended_because,
            "caveats": [*experiment.agent.context.outbox.caveats, *self._missing_entries()],
            "weights_sha256": health.digest(experiment.learned_tensors()),
        }

    def measure_the_best(self) -> None:
        """Evaluate the best policy on held-out seeds, since luck on the usual seeds helped to make it the best."""
        if not self.best or self._best_return() is not None:
            return
        hooks = self._experiment.hooks.detached()
        hooks.load_state_dict(self.best["hooks"])
        with ExitStack() as undo:
            for group, agent in agents_of(self._experiment).items():
                undo.callback(agent.policy.load_state_dict, copy.deepcopy(agent.policy.state_dict()))
                agent.policy.load_state_dict(of_group(self.best, group)["policy"])
                undo.enter_context(agent.context.heads.as_described(of_group(self.best, group)["heads"]))
            scores = self._play(hooks, held_out=True)
        self.best = self.best | {"held_out_return": scores["return"]}
        if self.limits():
            self.best["held_out_costs"] = {name: scores[name] for name in self.limits() if name in scores}
        if self.ended_because == self._reached_its_goal():  # The score that stopped the run was partly luck too.
            self.evaluation = scores

    def measures(self) -> dict[str, float]:
        """Return the latest measures other than the main env's return, by their names in the summary."""
        plain = ("return_std", "length", "unfinished", "predicted_return", "discounted_return")
        others = {name: value for name, value in self.evaluation.items() if name != "return"}
        evaluated = {name: value for name, value in others.items() if name.rpartition("/")[2] not in plain}
        found = {f"train_{name}": value for name, value in self.train_measures.items()}
        return found | {f"eval_{name.replace('/', '_')}": value for name, value in evaluated.items()}

    def limits(self) -> dict[str, float]:
        """Return the limit of each `cost` signal, by its name."""
        return {name: cost.limit for name, cost in self._experiment.signals.costs.items()}

    def first_row(self) -> dict[str, Any]:
        """Build the log entry for the untrained policy, which never counts as the best and never stops the run."""
        scores = {f"eval/{name}": value for name, value in self._play().items()}
        return {"step": 0, "updates": 0, **scores, "time/seconds": 0.0}

    def final_row(self, row: dict[str, Any]) -> dict[str, Any]:
        """Add the final evaluation to the last log entry, which was made before the run was known to end there."""
        candidate = self._evaluate()
        self._judge(candidate, row := row | self._evaluated())
        return row

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"best": self.best}  # It is in saved form already, so it is stored as is.

    def load_state_dict(self, state: dict[str, Any]) -> None:
        require_entries(state, ["best"], optional=state)
        super().load_state_dict({name: value for name, value in state.items() if name != "best"})
        self.best = state["best"]

    def _agree_on_ending(self) -> None:
        if self._world.is_connected:
            self.is_over()
            if reason := next(filter(None, self._world.gather(self.asked_to_end)), None):
                self.ending, self.asked_to_end = (self._experiment.clock.total, reason), None

    def _best_return(self) -> float | None:
        """The best policy's unbiased return. It is None until the run ends, unless there was only one evaluation."""
        if not self.best:
            return None
        return self.best.get("held_out_return") if self.best.get("was_chosen", True) else self.best["eval_return"]

    def _limit_results(self) -> dict[str, Any]:
        """The summary's entries about limits, if there are any. The best policy's costs go with its unbiased return."""
        if not (limits := self.limits()):
            return {}
        costs = {}
        if self.best and self._best_return() is not None:
            costs = self.best.get("held_out_costs", self.best["costs"])
        return {"limits": limits, **{f"best_eval_{name}": costs.get(name) for name in limits}}

    def _missing_entries(self) -> list[str]:
        """Return a caveat for each signal whose key has not appeared in any step's info."""
        signals = self._experiment.signals
        missing = signals.sums.keys() - signals.entries_that_have_come() if self._experiment.clock.step else ()
        return [f"no info had the entry {key}" for name, key in signals.sums.items() if name in missing]

    def _reached_its_goal(self) -> str:
        goal = self._config["eval"]["stop_at"]
        return "" if goal is None else f"the evaluation reached eval.stop_at={goal:g}"

    def _evaluated(self) -> dict[str, float]:
        return {f"eval/{name}": value for name, value in self.evaluation.items()}

    def _crossed(self, every: int) -> bool:
        """Whether a multiple of `every`, or the run's end, has been reached since the last log entry."""
        clock = self._experiment.clock
        if self.is_over():
            return clock.step > self.row_step
        return every > 0 and clock.step // every > self.row_step // every

    def _play(self, hooks: Hooks | None = None, held_out: bool = False) -> dict[str, float]:
        return self._on_rank_zero(lambda each_step: self._evaluator.play(each_step, hooks, held_out, self.evaluation))

    def _evaluate(self) -> dict[str, Any]:
        """Play the episodes, and return the policy that played them with its results."""
        agent, settings = self._experiment.agent, self._config["eval"]
        env = self._evaluator.envs[""]
        if (env.exclusive or env.is_costly()) and self.is_over():
            self._experiment.source.release()
        self.evaluation = self._play()
        is_high_enough = settings["stop_at"] is not None and self.evaluation["return"] >= settings["stop_at"]
        if is_high_enough and not excess(self.evaluation, self.limits()):
            agent.context.outbox.ending = self._reached_its_goal()
        was_chosen = self.best is not None or self._experiment.clock.step < self._experiment.clock.total
        results: dict[str, Any] = {"eval_return": self.evaluation["return"], "was_chosen": was_chosen}
        if self.limits():
            results["costs"] = {name: self.evaluation[name] for name in self.limits() if name in self.evaluation}
        return copy.deepcopy(self.policy()) | results

    def _judge(self, candidate: dict[str, Any], row: Mapping[str, Any]) -> None:
        """Keep the policy that was just evaluated if it is the best, and finish the run if it is on a plateau."""
        settings, outbox = self._config["eval"], self._experiment.agent.context.outbox
        if (value := row.get(settings["best_by"], self.criterion)) is None:
            if self.is_over():  # An error now would cost the finished run.
                outbox.warn_once(f"eval.best_by={settings['best_by']} was never logged, so there is no best policy.")
            else:
                awaits_episodes = self.train_return is None and not self._config["dataset"]
                judging.require_still_to_come(settings["best_by"], row, awaits_episodes)
            return
        if (score := judging.score(settings, value)) != candidate["eval_return"]:
            candidate["score"] = score
        if judging.beats(candidate, self.best, self.limits()):
            self.best = candidate
        elif self.best and not self.best.get("was_chosen", True):
            self.best = self.best | {"was_chosen": True}
        if settings["patience"]:
            self.plateau = judging.updated_plateau(settings, self.plateau, score)
            if self.plateau[1] >= settings["patience"]:
                self.plateau = self.plateau[0], 0  # A run that is extended gets its full patience again.
                outbox.ending = (
                    f"{settings['best_by']} had not improved for eval.patience={settings['patience']} evaluations"
                )
