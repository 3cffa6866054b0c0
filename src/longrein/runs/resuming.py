"""Checking that a stored run can resume, and restoring it from its checkpoint. Nothing here writes to the disk."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from longrein.assembly import building
from longrein.assembly.components import make_env
from longrein.assembly.footprint import buffer_bytes, memory_here
from longrein.assembly.stand_ins import stand_in_for
from longrein.assembly.stored import config_of
from longrein.core import randomness, world
from longrein.core.settings import Config
from longrein.core.state.strictly import MisfitError, entry, require_entries
from longrein.errors import ConfigError, LongreinError
from longrein.loop import Experiment
from longrein.runs import console, exactness
from longrein.store import migrations, tensor_files
from longrein.store.config_values import differences
from longrein.store.directory import RunDirectory

log = logging.getLogger(__name__)

# Settings that may change when a run is resumed.
_FREE = (
    "device.",
    "threads.",
    "processes_timeout.",
    "compile.",
    "deterministic.",
    "logger.",
    "checkpoint.",
    "groups.",
    "eval.video_every.",
    "env.workers.",
    "env.exclusive.",
)
_ENTRIES = ("format_version", "experiment", "metrics", "rows", "seconds", "total", "conditions", "code", "inexact")


def may_change(key: str) -> bool:
    """Whether a setting is no part of the experiment, so that a resume may change it."""
    return f"{key}.".startswith(_FREE)


def require_same_experiment(directory: RunDirectory, config: Config) -> None:
    stored, reached = config_of(directory), directory.summary().get("steps", 0)
    lines = [
        f"  {key}: {old} in the run, {new} now" + (f", and it has reached {reached:,}" if key == "steps" else "")
        for key, old, new in differences(stored, config)
        if not may_change(key) and not (key == "steps" and config["steps"] >= min(reached, stored["steps"]))
    ]
    if lines:
        advice = "Repeat its command, use `longrein resume`, or choose another directory."
        raise ConfigError("\n".join([f"{directory.path} holds a different experiment:", *lines, advice]))


def require_same_code(directory: RunDirectory, config: Config) -> None:
    """Raise if the user's code has changed since the run finished, because the result no longer describes it."""
    record = directory.record()
    if edited := dict.fromkeys([*exactness.edits(record.get("code", {}), exactness.code(config)), *directory.edits()]):
        raise ConfigError(
            f"{directory.path} holds a finished run of other code: {', '.join(edited)} changed since. "
            "To train with the code as it is now, choose another directory."
        )


class Checkpoint:
    """A run's loaded checkpoint, with `content` upgraded to the current format."""

    def __init__(self, directory: RunDirectory, path: Path, content: dict[str, Any]) -> None:
        self.directory, self.path, self.version = directory, path, content["format_version"]
        with self.fitting():
            with entry("experiment"):
                self.content = migrations.upgrade_checkpoint(content, directory.config())
            require_entries(self.content, _ENTRIES, optional=["shares"])

    @classmethod
    def find(cls, directory: RunDirectory, mapped: bool = False) -> "Checkpoint | None":
        """Load this rank's part of the newest checkpoint that all ranks can read, or None if the run has not begun."""
        damage, ranks = list[str](), world.current()
        for path in ranks.first(
            [*filter(Path.exists, (directory.checkpoint_file, directory.previous_checkpoint_file))]
        ):
            content = {} if ranks.rank else _readable(path, mapped)
            if (shares := ranks.first(isinstance(content, dict) and content.get("shares"))) and ranks.rank:
                content = _readable(directory.rank_file(shares, ranks.rank), mapped)
            if causes := [*filter(None, ranks.gather(content if isinstance(content, str) else None))]:
                damage.append(causes[0])
                continue
            assert isinstance(content, dict)
            if damage:
                log.warning(f"{damage[0]} Falling back to the checkpoint before it.")
            return cls(directory, path, content)
        if damage or directory.rows() or directory.is_finished():
            cause = " ".join(damage) or f"{directory.checkpoint_file} is missing."
            raise LongreinError(f"{cause} This run cannot be continued. To start over, choose another directory.")
        return None

    def restore(self, experiment: Experiment, without: Iterable[str] = ()) -> None:
        """Load the saved state into the experiment, except for the parts named in `without`."""
        state = self.content["experiment"]
        with self.fitting(), entry("experiment"):
            self._require_same_size("dataset", experiment.buffer, state["buffer"])
            saved = state["buffer"].get("demonstration_buffer")
            self._require_same_size("demonstrations", experiment.buffer.demonstration_buffer, saved)
            experiment.load_state_dict(state | {name: getattr(experiment, name).state_dict() for name in without})
        if experiment.clock.step > experiment.clock.total:
            raise ConfigError(
                f"{self.directory.path} has reached step {experiment.clock.step:,}. Ask for no fewer steps."
            )

    def _require_same_size(self, what: str, buffer: Any, saved: Any) -> None:
        size = buffer and saved and buffer.context.dataset_steps
        if size and (before := saved.get("storage", {}).get("capacity", size)) != size:
            raise LongreinError(
                f"The {what} had {before:,} steps when {self.directory.path} began, against {size:,} now. "
                "Put the old data back, or start a new run."
            )

    @contextmanager
    def fitting(self) -> Iterator[None]:
        try:
            yield
        except MisfitError as error:
            advice = "If a component of your own has changed, put it back as it was, or start a new run."
            raise LongreinError(f"{self.path} does not fit this code: {error}. {advice}") from error


def _readable(path: Path, mapped: bool) -> dict[str, Any] | str:
    """A file's content, or else why it cannot be read."""
    try:
        return tensor_files.load(path, mapped)
    except tensor_files.DamagedFileError as error:
        return str(error)


def rehearse(directory: RunDirectory, config: Config) -> None:
    """Raise if the run could not resume with `config`, or start from its `init`.

    The run may be meant for another machine, so this uses the CPU, and restores neither the envs nor a large buffer.
    """
    checkpoint = Checkpoint.find(directory, mapped=True) if directory.exists() else None
    if checkpoint or config["init"]:
        here = config | {"device": "cpu", "compile": False, "env": config["env"] | {"workers": 0}}
        large = buffer_bytes(here) > memory_here() / 8
        with randomness.isolated(0, "caller"), console.silenced():
            recipe = make_env(here)
            if recipe.is_costly():  # A costly env is made only once, by the run itself.
                recipe = stand_in_for(here)
            experiment = building.build(here, bool(checkpoint), recipe)
            with closing(experiment.source):
                if checkpoint:
                    checkpoint.restore(experiment, ["source", "buffer"] if large else ["source"])
