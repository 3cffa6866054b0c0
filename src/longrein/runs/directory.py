"""The files of one run. Nothing heavy is imported here, so that `longrein status` is quick."""

import errno
import fcntl
import functools
import json
import logging
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import yaml

from longrein.errors import ConfigError, LongreinError
from longrein.runs import files

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Origin:
    """Where a run was started from, and what a logger should call it."""

    overrides: list[str]
    import_path: list[str]  # where the user's own envs and components may be
    name: str | None = None
    group: str | None = None

    @classmethod
    def here(cls, overrides: Sequence[str], config_dirs: Sequence[Path]) -> "Origin":
        return cls(list(overrides), [str(folder) for folder in (Path.cwd(), *config_dirs)])

    def extend_import_path(self) -> None:
        sys.path += [folder for folder in self.import_path if folder not in sys.path]


class RunDirectory:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().resolve()
        self.record_file = self.path / "run.json"
        self.config_file = self.path / "config.yaml"
        self.summary_file = self.path / "summary.json"
        self.metrics_file = self.path / "metrics.jsonl"
        self.log_file = self.path / "train.log"
        self.checkpoint_file = self.path / "checkpoint.pt"
        self.previous_checkpoint_file = self.path / "checkpoint.previous.pt"
        self.policy_file = self.path / "policy.pt"
        self.best_policy_file = self.path / "best_policy.pt"
        self._lock_file = self.path / ".lock"

    @classmethod
    def open(cls, path: str | Path) -> "RunDirectory":
        """An existing run, with the user's own modules importable again."""
        directory = cls(path)
        if not directory.exists():
            raise ConfigError(f"{directory.path} is not a run's directory: it has no run.json.")
        Origin([], [*directory.record()["import_path"], str(Path.cwd())]).extend_import_path()
        return directory

    def exists(self) -> bool:
        return self.record_file.is_file()

    def has_begun(self) -> bool:
        return any(path.exists() for path in (self.checkpoint_file, self.previous_checkpoint_file, self.metrics_file))

    def create(self, config: dict[str, Any], origin: Origin) -> None:
        marker = self.path / ".creating"  # tells our own half-made directory from someone else's
        ours = [path for name, path in vars(self).items() if name.endswith("_file") and name[0] != "_"]
        if (taken := [path.name for path in ours if path.exists()]) and not marker.exists():
            raise ConfigError(f"{self.path} is not a run, but holds {', '.join(taken)}. Choose another directory.")
        record = {
            "format_version": files.FORMAT_VERSION,
            "id": uuid.uuid4().hex,
            **asdict(origin),
            **_git(Path.cwd()),
        }
        with files.writing(marker):
            marker.touch()
        self.write_config(config)
        files.write_text(self.record_file, files.to_json(record, indent=2))
        marker.unlink()

    def record(self) -> dict[str, Any]:
        return files.read_json(self.record_file)

    def update_record(self, **entries: Any) -> None:
        files.write_text(self.record_file, files.to_json(self.record() | entries, indent=2))

    def config(self) -> dict[str, Any]:
        try:
            return yaml.load(self.config_file.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        except (OSError, yaml.YAMLError) as error:
            raise LongreinError(f"Cannot read {self.config_file}: {error}") from error

    def write_config(self, config: dict[str, Any]) -> None:
        files.write_text(self.config_file, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))

    def summary(self) -> dict[str, Any]:
        """Empty until the run has started."""
        return files.read_json(self.summary_file) if self.summary_file.exists() else {}

    def write_summary(self, summary: dict[str, Any]) -> None:
        files.write_text(self.summary_file, files.to_json(summary, indent=2))

    def rows(self, containing: str = "") -> list[dict[str, Any]]:
        """The rows of metrics, without a last line that was cut off."""
        lines = self.metrics_file.read_bytes().split(b"\n")[:-1] if self.metrics_file.exists() else []
        try:
            return [json.loads(line) for line in lines if containing.encode() in line]
        except ValueError as error:
            raise LongreinError(f"{self.metrics_file} holds a line that is not JSON: {error}") from error

    def append_row(self, row: dict[str, Any]) -> None:
        with files.writing(self.metrics_file), self.metrics_file.open("a", encoding="utf-8") as file:
            file.write(files.to_json(row))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only process that works here. The system frees the lock however the process ends."""
        with files.writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            file = self._lock_file.open("a")
        with file:
            for _ in range(10):  # `is_live` holds the lock for a moment too.
                if _try_lock(file, fcntl.LOCK_EX):
                    break
                time.sleep(0.05)
            else:
                raise ConfigError(f"Another process is working in {self.path}. Stop it, or choose another directory.")
            yield

    def is_live(self) -> bool:
        try:
            with self._lock_file.open() as file:
                return not _try_lock(file, fcntl.LOCK_SH)
        except FileNotFoundError:
            return False


def _try_lock(file: Any, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        if kind == fcntl.LOCK_EX:
            log.warning("This file system has no locks, so a second process on this directory would go unnoticed.")
    return True


@functools.cache
def _git(folder: Path) -> dict[str, Any]:
    """The commit of the repository that the run was started in, if any."""
    try:
        commit, changes = (
            subprocess.run(["git", *command], cwd=folder, capture_output=True, text=True, check=True, timeout=10).stdout
            for command in (["rev-parse", "HEAD"], ["status", "--porcelain", "--untracked-files=no"])
        )
    except (OSError, subprocess.SubprocessError):
        return {"git_commit": None, "git_dirty": None}
    return {"git_commit": commit.strip(), "git_dirty": bool(changes)}
