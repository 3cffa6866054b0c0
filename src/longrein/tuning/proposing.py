"""The interface to Optuna: opening a study's storage, asking for each trial's values, and telling it the results."""

import math
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import optuna
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.storages import BaseStorage, InMemoryStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import TrialState
from sqlalchemy.exc import SQLAlchemyError

from longrein.config.overrides import require_few
from longrein.errors import ConfigError
from longrein.store import files, study_record
from longrein.store.secrets import redact
from longrein.store.study_record import StudyRecord, Trial
from longrein.store.user_code import locate
from longrein.tuning.settings import Settings
from longrein.tuning.space import Space

_STATES = {"finished": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}
_JOURNAL, _ENTRY = "optuna.log", b'{"op_code"'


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
            self._extend = settings.custom_search_space and locate(settings.custom_search_space)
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
        """Return the number that Optuna's storage will give the next trial."""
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
                value = distribution.to_internal_repr(drawn.params[name])
                self._storage.set_trial_param(key, name, value, distribution)
        params = drawn.params | stored.params
        return Trial(number, ticket, params, self._space.overrides(params))

    def tell(self, trial: Trial) -> None:
        """Report the trial's result to Optuna, if the trial has ended. A second call does nothing."""
        if trial.ticket < 0:  # A population's fork, which Optuna did not draw.
            return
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


def open_storage(settings: Settings, root: Path, record: StudyRecord) -> BaseStorage:
    """Open the storage, and set `record.study_name` to the study's name there, which survives a move of `root`."""
    storage = _database(settings.storage) if settings.storage else _journal(root, record)
    stored = {study.study_name: storage.get_study_id_from_name(study.study_name) for study in storage.get_all_studies()}
    name = settings.study_name or record.study_name or (str(root) if settings.storage else "study")
    if record.trials and (name not in stored or storage.get_n_trials(stored[name]) <= record.trials[-1].ticket):
        where = redact(settings.storage) if settings.storage else root / _JOURNAL
        raise ConfigError(
            f"{where} lacks the trials of the study {name}. Put it back, or say where they are with "
            f"hydra.sweeper.storage and hydra.sweeper.study_name. It holds: {', '.join(stored) or 'no study'}."
        )
    if not (settings.study_name or record.study_name or record.trials):
        while name in stored:  # An earlier study in this directory has been deleted. Its trials are not ours.
            name += "+"
    record.study_name = name
    return storage


def _journal(root: Path, record: StudyRecord) -> BaseStorage:
    path, is_new = root / _JOURNAL, not (root / study_record.NAME).exists()
    content = path.read_bytes() if path.is_file() else b""
    if path.exists() and (is_new or not _ENTRY.startswith(content[: len(_ENTRY)])):
        raise ConfigError(f"{path} was not written by this study. Move it, or choose another directory.")
    if is_new:  # The record comes first, so that the journal is known to be ours after a kill.
        record.write(root)
    with files.writing(path):
        Path(f"{path}.lock").unlink(missing_ok=True)  # left by a study process that was killed
        if content and not content.endswith(b"\n"):  # Its last entry was cut off.
            os.truncate(path, content.rfind(b"\n") + 1)
        return JournalStorage(JournalFileBackend(str(path), JournalFileOpenLock(str(path))))


def _database(url: str) -> BaseStorage:
    try:
        return RDBStorage(url)
    except ValueError:  # Its text may quote a part of the password.
        raise ConfigError("hydra.sweeper.storage is not a database's URL, such as sqlite:///studies.db") from None
    except (SQLAlchemyError, ImportError, RuntimeError) as error:
        raise ConfigError(f"hydra.sweeper.storage cannot be opened: {redact(str(error).splitlines()[0])}") from None
