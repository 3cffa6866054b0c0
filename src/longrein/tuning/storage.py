"""Opening a study's Optuna storage: a journal file in the study's directory, or a database."""

import os
from pathlib import Path

from optuna.storages import BaseStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from sqlalchemy.exc import SQLAlchemyError

from longrein.errors import ConfigError
from longrein.store import files, study_record
from longrein.store.secrets import redact
from longrein.store.study_record import StudyRecord
from longrein.tuning.settings import Settings

_JOURNAL, _ENTRY = "optuna.log", b'{"op_code"'


def open_for(settings: Settings, root: Path, record: StudyRecord) -> BaseStorage:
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
