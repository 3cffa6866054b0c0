"""The interface to Optuna: asking it for each trial's values, and telling it the results."""

import math
from contextlib import suppress
from typing import Any

import optuna
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.storages import BaseStorage, InMemoryStorage
from optuna.trial import TrialState

from longrein.assembly import schema
from longrein.config.overrides import require_few
from longrein.errors import ConfigError
from longrein.store.study_record import Trial
from longrein.tuning.settings import Settings
from longrein.tuning.space import Space

_STATES = {"finished": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


class Proposer:
    """Draws the trials of the Optuna study `name` in `storage`. Without a storage, the study is only in memory."""

    def __init__(
        self,
        settings: Settings,
        space: Space,
        master: DictConfig,
        storage: BaseStorage | None = None,
        name: str | None = None,
    ) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._space, self._master = space, master
        self._options = {name: value for name, value in settings.sampler.items() if value is not None}
        self._grid, self.most_trials = None, settings.n_trials
        if self._options["_target_"].endswith(".GridSampler"):
            self._grid = {key: _points(key, each) for key, each in space.distributions.items()}
            require_few(size := math.prod(map(len, self._grid.values())))
            self.most_trials = min(self.most_trials, size)
        try:
            self._extend = settings.custom_search_space and schema.locate(settings.custom_search_space)
        except (ImportError, AttributeError, ValueError) as error:
            raise ConfigError(f"hydra.sweeper.custom_search_space cannot be imported: {error}") from error
        self._storage = storage or InMemoryStorage()
        self._study = optuna.create_study(
            storage=self._storage, study_name=name, direction=settings.direction, load_if_exists=True
        )
        self._id = self._storage.get_study_id_from_name(self._study.study_name)
        if self._study.direction.name.lower() != settings.direction:
            raise ConfigError(f"The stored study {name} has the other direction. Choose another study_name.")

    def next_ticket(self) -> int:
        return self._storage.get_n_trials(self._id)

    def ask(self, number: int) -> Trial:
        asked = self._draw(self._study, self.next_ticket())
        return Trial(number, asked.number, asked.params, self._space.overrides(asked.params))

    def recover(self, number: int, ticket: int) -> Trial | None:
        """Complete and return the trial that was being drawn when the study was killed, if Optuna has it.

        It may lack some values. A sampler cannot continue midway, so the whole draw is repeated on a copy of the
        earlier trials.
        """
        trials = self._study.get_trials()
        if ticket >= len(trials) or trials[ticket].state != TrialState.RUNNING:
            return None
        replay = optuna.create_study(direction=self._study.direction)
        replay.add_trials(trials[:ticket])
        self._draw(replay, ticket)
        stored, drawn = trials[ticket], replay.trials[-1]
        key = self._storage.get_trial_id_from_study_id_trial_number(self._id, ticket)
        for name in drawn.system_attrs.keys() - stored.system_attrs.keys():
            self._storage.set_trial_system_attr(key, name, drawn.system_attrs[name])
        for name, distribution in drawn.distributions.items():
            if name not in stored.params:
                self._storage.set_trial_param(
                    key, name, distribution.to_internal_repr(drawn.params[name]), distribution
                )
        params = drawn.params | stored.params
        return Trial(number, ticket, params, self._space.overrides(params))

    def tell(self, trial: Trial) -> None:
        """Report the trial's result to Optuna, if the trial has ended. A second call does nothing."""
        key = self._storage.get_trial_id_from_study_id_trial_number(self._id, trial.ticket)
        if trial.state in _STATES and not self._storage.get_trial(key).state.is_finished():
            for rung, value in enumerate(trial.values):
                self._storage.set_trial_intermediate_value(key, rung, value)
            final = trial.values[-1] if trial.state == "finished" else None
            with suppress(RuntimeError):  # At its last point, a grid tries to stop `optimize`, which is not running.
                self._study.tell(trial.ticket, final, _STATES[trial.state])

    def _draw(self, study: optuna.Study, ticket: int) -> optuna.Trial:
        study.sampler = self._sampler(ticket)
        asked = study.ask(self._space.distributions)
        if self._extend:
            self._extend(self._master, asked)
        return asked

    def _sampler(self, count: int) -> Any:
        """Build a sampler with a new seed for each trial, or a resumed study would draw its first trials again."""
        arguments = {"search_space": self._grid} if self._grid else {}
        if "seed" in self._options and not self._grid:
            arguments["seed"] = (self._options["seed"] * 1_000_003 + count) % 2**32
        try:
            return instantiate(self._options, _partial_=True, _convert_="all")(**arguments)
        except (InstantiationException, TypeError, ValueError) as error:
            raise ConfigError(f"hydra.sweeper.sampler cannot be built: {error}") from error


def _points(key: str, distribution: BaseDistribution) -> list[Any]:
    if isinstance(distribution, CategoricalDistribution):
        return list(distribution.choices)
    low, high, step = (getattr(distribution, name) for name in ("low", "high", "step"))
    if not step:
        raise ConfigError(f"A grid cannot search an interval. Give {key} a choice(...) or a range(...).")
    require_few(size := round((high - low) / step) + 1)
    return [round(low + index * step, 12) for index in range(size)]
