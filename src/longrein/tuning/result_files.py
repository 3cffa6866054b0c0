"""Writing a study's result files, without replacing any that the user has added or edited."""

import hashlib
import logging
from pathlib import Path

from longrein.store import files
from longrein.store.files import numbered_names
from longrein.store.study_record import StudyRecord

log = logging.getLogger(__name__)


def write(root: Path, record: StudyRecord, name: str, text: str) -> Path:
    """Write the file `name`, or one with a number after that name if the user has put something else there."""
    digest = hashlib.sha256(text.encode()).hexdigest()

    def is_ours(path: Path) -> bool:
        if not path.is_file():
            return not path.exists() and not path.is_symlink()
        found = hashlib.sha256(path.read_bytes()).hexdigest()
        return found in (digest, record.written.get(str(path.relative_to(root))))

    path = next(filter(is_ours, numbered_names(root / name)))
    if path != root / name:
        log.warning(f"{root / name} is not as this study recorded it, so it is left alone. See {path.name} beside it.")
    files.make_folder(path.parent)
    files.write_text(path, text)
    record.written[str(path.relative_to(root))] = digest
    record.write(root)
    return path
