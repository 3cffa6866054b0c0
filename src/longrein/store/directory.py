"""The files of one run. Nothing heavy is imported here, so that `longrein status` is quick."""

import functools
import json
import math
import re
import subprocess
import sys
import uuid
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import yaml

from longrein.errors import ConfigError, LongreinError
from longrein.store import files, ledger, locks, migrations, relocation, secrets, user_code
from longrein.store.ledger import Ledger

_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)

BLANK_SUMMARY: dict[str, Any] = {
    "format_version": files.FORMAT_VERSION,
    "status": "running",
    "steps": 0,
    "updates": 0,
    "eval_return": None,
    "train_seconds": 0.0,
    "weights_sha256": None,
    "error": None,
}


@dataclass(frozen=True)
class Origin:
    """Where a run was started from, and what a logger should call it."""

    overrides: list[str]
    import_path: list[str]  # where the user's own envs and components may be
    name: str | None = None
    hydra: dict[str, Any] | None = None  # what Hydra's own config says of the job

    @classmethod
    def here(cls, overrides: Sequence[str], config_dirs: Sequence[Path]) -> "Origin":
        return cls(list(overrides), [str(folder) for folder in (Path.cwd(), *config_dirs)])

    def extend_import_path(self) -> None:
        sys.path += [folder for folder in self.import_path if folder not in sys.path]


class RunDirectory:
    """The paths of a run's files, with methods to read and write its record, config, summary and metrics."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().resolve()
        self.record_file = self.path / "run.json"
        self.config_file = self.path / "config.yaml"
        self.summary_file = self.path / "summary.json"
        self.metrics_file = self.path / "metrics.jsonl"
        self.log_file = self.path / "train.log"
        self.checkpoint_file = self.path / "checkpoint.pt"
        self.previous_checkpoint_file = self.path / "checkpoint.previous.pt"
        self.damaged_checkpoint_file = self.path / "checkpoint.damaged.pt"
        self.policy_file = self.path / "policy.pt"
        self.best_policy_file = self.path / "best_policy.pt"
        self.structure_file = self.path / "policy_structure.pkl"
        self.job_file = self.path / ".job"  # names the launch that is to work on this run
        self.cancel_file = self.path / ".cancel"  # asks the process that is responsible for this run to stop
        self.pause_file = self.path / ".pause"  # holds the step at which a study pauses this run to rank it
        self._lock_file = self.path / ".lock"
        self._creating = self.path / ".creating"  # tells our own half-made directory from someone else's

    @classmethod
    def open(cls, path: str | Path) -> "RunDirectory":
        """Open an existing run, and make the user's modules importable again."""
        directory = cls(path)
        if not directory.exists():
            raise ConfigError(f"{directory.path} is not a run's directory: it has no run.json.")
        Origin([], [*directory.import_path(), str(Path.cwd())]).extend_import_path()
        return directory

    def import_path(self) -> list[str]:
        """Return the folders that hold the user's modules, following them if they moved with the run."""
        return relocation.import_path(self.path, self.record())

    def edits(self) -> list[str]:
        """Return the user's files and the environment variables that have changed since the run last trained."""
        code = self.record().get("code")
        return user_code.edited(code, [*self.import_path(), *sys.path]) if code else []

    def ledger(self) -> Ledger:
        """Return the ledger of the snapshots and media that the run has written."""
        is_older = self.exists() and self.record()["format_version"] < 3 and not (self.path / ledger.NAME).exists()
        return Ledger(self.path, migrations.unrecorded_files(self.path, self.config()) if is_older else ())

    def exists(self) -> bool:
        return self.record_file.is_file()

    def has_begun(self) -> bool:
        return any(path.exists() for path in (self.checkpoint_file, self.previous_checkpoint_file, self.metrics_file))

    def require_room(self) -> None:
        """Raise if making a run here would replace a file."""
        ours = [path for name, path in vars(self).items() if name.endswith("_file") and name[0] != "_"]
        if (self.path / ".hydra").is_dir():  # A user's own Hydra app has made it, and may log to a file of that name.
            ours.remove(self.log_file)
        if (taken := [path.name for path in ours if path.exists()]) and not self._creating.exists():
            raise ConfigError(f"{self.path} is not a run, but holds {', '.join(taken)}. Choose another directory.")

    def mark_as_ours(self) -> None:
        """Claim the directory for a new run, whose files may then be written before `create` completes it."""
        self.require_room()
        with files.writing(self._creating):
            self._creating.touch()

    def create(self, config: Mapping[str, Any], origin: Origin, **entries: Any) -> None:
        record = {
            "format_version": files.FORMAT_VERSION,
            "id": uuid.uuid4().hex,
            **asdict(origin),
            "overrides": [*map(secrets.redact, origin.overrides)],
            "location": str(self.path),
            **_git(Path.cwd()),
            **entries,
        }
        self.mark_as_ours()
        if "forks" not in entries:  # A fork that was killed while it was being made may have left these.
            for path in (self.checkpoint_file, self.metrics_file, self.summary_file, self.structure_file):
                path.unlink(missing_ok=True)
        self.write_config(config)
        files.write_text(self.record_file, files.to_json(record, indent=2))
        self._creating.unlink()

    def record(self) -> dict[str, Any]:
        return files.read_json(self.record_file)

    def origin(self) -> Origin:
        record = self.record()
        return Origin(record["overrides"], self.import_path(), record.get("name"), record.get("hydra"))

    def update_record(self, **entries: Any) -> None:
        files.write_text(self.record_file, files.to_json(self.record() | entries, indent=2))

    def config(self) -> dict[str, Any]:
        """Read the config, upgraded to the current format and with paths updated if the project has moved."""
        record = self.record() if self.exists() else None
        config = migrations.upgrade_config(self._config_as_written(), record)
        return relocation.follow_paths(config, self.path, record) if record else config

    def write_config(self, config: Mapping[str, Any]) -> None:
        files.write_text(self.config_file, yaml.dump(config, Dumper=_DUMPER, sort_keys=False, allow_unicode=True))

    def missing_options(self, config: dict[str, Any]) -> list[str]:
        """Return the keys of the component options in `config` that the config on disk lacks."""
        written = dict(migrations.components(self._config_as_written()))
        sections = [(key, section) for key, section in migrations.components(config) if not key.startswith("logger")]
        return [f"{key}.{name}" for key, section in sections for name in section if name not in written.get(key, ())]

    def _config_as_written(self) -> dict[str, Any]:
        try:
            config = yaml.load(self.config_file.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        except (OSError, yaml.YAMLError) as error:
            raise LongreinError(f"Cannot read {self.config_file}: {error}") from error
        if not isinstance(config, dict):
            raise LongreinError(f"Cannot read {self.config_file}: it holds no config.")
        return config

    def summary(self) -> dict[str, Any]:
        """Read the summary, which is empty until the run has started."""
        return files.read_json(self.summary_file) if self.summary_file.exists() else {}

    def is_finished(self) -> bool:
        return self.summary().get("status") == "finished"

    def is_paused(self) -> bool:
        return self.summary().get("status") == "paused"

    def pause_step(self) -> float:
        return int(self.pause_file.read_bytes()) if self.pause_file.exists() else math.inf

    def pause_at(self, step: int | None) -> None:
        """Let the run continue until `step`, or to its end if that is None."""
        if step is None:
            self.pause_file.unlink(missing_ok=True)
        else:
            files.write_text(self.pause_file, str(step))
        if self.is_paused():
            self.mark("interrupted")

    def has_reached(self, steps: int) -> bool:
        """Whether the run is finished and was set to train for at least `steps` steps, even if it stopped early."""
        summary = self.summary()
        return summary.get("status") == "finished" and steps <= summary.get("total_steps", summary["steps"])

    def mark(self, status: str, error: str | None = None) -> None:
        """Set the status from outside the run's own process."""
        self.write_summary(BLANK_SUMMARY | self.summary() | {"status": status, "error": error and secrets.scrub(error)})

    def write_summary(self, summary: dict[str, Any]) -> None:
        files.write_text(self.summary_file, files.to_json(summary | {"format_version": files.FORMAT_VERSION}, indent=2))

    def rows(self, containing: str = "") -> list[dict[str, Any]]:
        """Read the log entries in `metrics.jsonl`, skipping a last line that was cut off."""
        lines = self.metrics_file.read_bytes().split(b"\n")[:-1] if self.metrics_file.exists() else []
        try:
            return [json.loads(line) for line in lines if containing.encode() in line]
        except ValueError as error:
            raise LongreinError(f"{self.metrics_file} holds a line that is not JSON: {error}") from error

    def value_at(self, metric: str, step: float = math.inf) -> float | None:
        """Return a metric's latest value, reading up to the first log entry at or after `step`."""
        value = None
        for row in self.rows():
            value = row.get(metric, value)
            if row["step"] >= step:
                break
        return value

    def append_row(self, row: dict[str, Any]) -> None:
        with files.writing(self.metrics_file), self.metrics_file.open("a", encoding="utf-8") as file:
            file.write(files.to_json(row))

    def rank_file(self, checkpoint: str, rank: int) -> Path:
        """Return the file with the state of a rank other than 0. `checkpoint` is the id in a checkpoint's `shares`."""
        return self.path / f"checkpoint.{checkpoint}.rank{rank}.pt"

    def remove_rank_files(self, but: Collection[str | None]) -> None:
        for path in self.path.glob("checkpoint.*.rank*.pt"):
            if (found := re.fullmatch(r"checkpoint\.([0-9a-f]{12})\.rank\d+\.pt", path.name)) and found[1] not in but:
                path.unlink()

    def snapshots(self) -> dict[int, Path]:
        """Return the files of the policy snapshots, by step."""
        paths = [self.path / name for name in self.ledger().names() if name.startswith("snapshots/")]
        return dict(sorted((int(path.stem), path) for path in paths))

    def locked(self) -> AbstractContextManager[None]:
        return locks.held(self._lock_file)

    def is_live(self) -> bool:
        return locks.is_held(self._lock_file)


def caveats_of(summary: dict[str, Any]) -> list[str]:
    """Return the caveats that must accompany any number reported for the run's policy."""
    never_updated = summary.get("status") in ("finished", "paused") and summary.get("updates") == 0
    return [*(["never updated"] if never_updated else []), *summary.get("caveats", ())]


def final_costs(summary: dict[str, Any]) -> dict[str, float]:
    """Return each limited cost in the latest evaluation or, if there was none, in the latest training episodes."""
    found = {name: summary.get(f"eval_{name}", summary.get(f"train_{name}")) for name in summary.get("limits", ())}
    return {name: cost for name, cost in found.items() if cost is not None}


def excess(costs: Mapping[str, float], limits: Mapping[str, float]) -> float:
    """Return the sum of how far each cost is above its limit, as a fraction of that limit. It is 0 if none is above."""
    return sum(max(costs.get(name, 0) - limit, 0) / (abs(limit) or 1) for name, limit in limits.items())


def broken_limits(summary: dict[str, Any]) -> list[str]:
    """Return a caveat for each limit that the run's latest policy breaks."""
    return [f"{name} above its limit" for name, cost in final_costs(summary).items() if cost > summary["limits"][name]]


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
