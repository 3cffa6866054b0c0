"""Population-based training (Jaderberg et al., 2017): the worst trials keep being replaced by forks of the best."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from longrein.core import randomness
from longrein.errors import ConfigError
from longrein.launch import sweep
from longrein.launch.base import Job, Launcher
from longrein.launch.planning import Planner
from longrein.runs import forking, resuming
from longrein.store.study_record import TESTS, StudyRecord, Trial
from longrein.tables import brief
from longrein.tuning.search import Search, plan_trial
from longrein.tuning.space import Space
from longrein.tuning.tracker import Tracker

_REPLACED, _DRAWN_ANEW, _FACTORS = 0.25, 0.25, (0.8, 1.2)
_DRAWS = 10


class Population(Search):
    """A search that replaces its worst trials with forks of the best after each generation.

    The first trials are drawn as usual. All pause at the end of each generation, so the outcome does not depend on the
    launcher.
    """

    def _advance(self) -> bool:
        if super()._advance():
            return True
        record, paused = self._record, [trial for trial in self._record.trials if trial.state == "paused"]
        if waiting := [trial for trial in paused if len(trial.values) <= record.generation]:
            if has_room := len(self._running()) < self._at_once:
                self._settle(waiting[0], "running")
            return has_room
        if paused and not self._running() and len(record.trials) >= self._proposer.most_trials:
            self._select([trial for trial in record.ranked(record.generation) if trial.state == "paused"])
            return True
        return False

    def _select(self, ranked: Sequence[Trial]) -> None:
        """Replace the worst quarter of the trials, and any that have failed.

        The forks are made before the record is written. If the study is killed in between, a resume makes the same
        ones.
        """
        record, root, size = self._record, self._planner.root, self._proposer.most_trials
        rng = randomness.stream(record.seeds[0], f"generation {record.generation}")
        quarter = max(int(size * _REPLACED), 1)
        kept = ranked[: max(min(len(ranked), size - quarter), 1)]
        for _ in range(size - len(kept)):
            parent = kept[int(rng.integers(min(quarter, len(kept))))]
            child = self._child_of(parent, rng)
            record.trials.append(child)
            settings = brief(" ".join(child.overrides))
            print(f"Trial {child.number} goes on from trial {parent.number}: {settings}", flush=True)
        for trial in ranked[len(kept) :]:
            trial.state = "pruned"
        record.generation += 1
        record.write(root)
        for trial in ranked[len(kept) :]:
            self._proposer.tell(trial)

    def _child_of(self, parent: Trial, rng: np.random.Generator) -> Trial:
        """Fork a trial with perturbed values. If the fork is refused on every attempt, it keeps its parent's values."""
        for _ in range(_DRAWS):
            params = {key: _changed(parent.params[key], span, rng) for key, span in self._space.distributions.items()}
            with suppress(ConfigError):
                return self._forked(parent, params)
        return self._forked(parent, parent.params)

    def _forked(self, parent: Trial, params: dict[str, Any]) -> Trial:
        record = self._record
        child = Trial(len(record.trials), -1, params, self._space.overrides(params), "paused", [*parent.values])
        child.parent, child.excesses = parent.number, [*parent.excesses]
        child.first_step = record.halving["rungs"][record.generation]
        self._jobs[child.number] = plan_trial(self._planner, self._space, record, child)
        _fork(self._jobs[parent.number], self._jobs[child.number])
        return child


def require_searchable(config: Mapping[str, Any], keys: Sequence[str]) -> None:
    """Raise if a population could not change one of the searched keys."""
    forking.require_changeable(config, keys)
    if early := [key for key in keys if key.endswith(forking.OF_THE_START)]:
        raise ConfigError(f"{early[0]} matters only at the start of a run, so a population cannot search it.")


def replay(planner: Planner, space: Space, record: StudyRecord, launcher: Launcher, seeds: Sequence[int]) -> list[Job]:
    """Train the winner's schedule on other seeds, up to its last change. Return the jobs that go on from there."""
    assert record.winner
    stages, jobs = record.lineage(record.winner), list[Job]()
    for stage, following in zip(stages, [*stages[1:], None], strict=True):
        folder = f"{TESTS}/trial_{record.winner.number}" + (f"_from_{stage.first_step}" if following else "")
        earlier, jobs = jobs, planner.jobs(space.runs(stage.overrides, seeds), folder=folder)
        if stage is stages[0]:
            sweep.freeze(jobs, planner.composer.origin)
        else:
            _fork(earlier, jobs, continues=True)
        if following:
            tracker = Tracker(planner.root, launcher.remote)
            tracker.send(jobs, following.first_step)
            launcher.serve(planner.root, jobs, tracker.until_all_arrive)
            jobs = [job for job in jobs if job.directory.is_paused() or job.directory.is_finished()]
            seeds = [job.config["seed"] for job in jobs]
    return jobs


def _fork(parents: Sequence[Job], children: Sequence[Job], **note: Any) -> None:
    for parent, child in zip(parents, children, strict=True):
        if child.directory.exists():  # It was made before the study was killed.
            resuming.require_same_experiment(child.directory, child.config)
        else:
            forking.fork(parent.directory, child.directory, child.config, child.overrides, **note)


def _changed(value: Any, span: BaseDistribution, rng: np.random.Generator) -> Any:
    """Perturb a value, or draw it anew one time in four.

    A categorical value moves to a neighbour. A number moves up or down by a fifth of itself on a log scale, and by a
    fifth of its range otherwise.
    """
    is_new, is_up = rng.random() < _DRAWN_ANEW, bool(rng.integers(2))
    if isinstance(span, CategoricalDistribution):
        index = rng.integers(len(span.choices)) if is_new else span.choices.index(value) + (1 if is_up else -1)
        return span.choices[np.clip(index, 0, len(span.choices) - 1)]
    low, high, step, is_log = (getattr(span, name) for name in ("low", "high", "step", "log"))
    if is_new:
        moved = np.exp(rng.uniform(np.log(low), np.log(high))) if is_log else rng.uniform(low, high)
    else:  # On a linear scale, a fifth of a value near 1 would cross most of a range such as 0.9 to 1.
        moved = value * _FACTORS[is_up] if is_log else value + (_FACTORS[is_up] - 1) * (high - low)
        moved = (max(moved, value + step) if is_up else min(moved, value - step)) if step else moved
    moved = float(np.clip(round(low + round((moved - low) / step) * step, 12) if step else moved, low, high))
    return int(moved) if isinstance(span, IntDistribution) else moved
