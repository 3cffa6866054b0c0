"""Continuing a stored study: repeating its command, loading its progress, and keeping the defaults it began with."""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

from hydra.types import RunMode
from omegaconf import DictConfig

from longrein.assembly.env_check import wide_bounds
from longrein.assembly.stored import config_of
from longrein.config.compose import Composer
from longrein.config.overrides import key_of, literal, quote, written
from longrein.core.spaces import Spaces
from longrein.errors import ConfigError
from longrein.launch import choosing
from longrein.launch.planning import Planner
from longrein.store import study_record, tensor_files
from longrein.store.config_values import flatten, text
from longrein.store.directory import RunDirectory
from longrein.store.secrets import has_password, is_redacted, redact
from longrein.store.study_record import StudyRecord
from longrein.tuning.space import Space, options_in

_SECTIONS = ("agent", "network", "exploration", "buffer", "reward_signal", "eval", "log")
_OTHER_KEYS = ("steps", "env.num_envs")
_STEPS_OF_FORMAT_2 = 20_000  # what `sweep=tune` set


def command_of(composer: Composer, root: Path) -> dict[str, Any]:
    return {
        "overrides": [redact(item) if has_password(item) else item for item in composer.overrides],
        "config_dirs": list(map(str, composer.config_dirs)),
        "config_name": composer.config_name,
        "cwd": str(Path.cwd()),
        "root": str(root),
    }


@contextmanager
def composed_again(root: Path, overrides: Sequence[str]) -> Iterator[tuple[Composer, DictConfig]]:
    """Compose the stored command plus `overrides`. The block runs in the command's working directory."""
    command = StudyRecord.read(root).command
    replaced = {"hydra.sweep.dir", *map(key_of, overrides)}
    dropped = ("launcher", "hydra.launcher", "hydra/launcher") if "launcher" in replaced else ()
    kept = [item for item in command["overrides"] if key_of(item) not in replaced]
    kept = [item for item in kept if not key_of(item).startswith(dropped)]
    if missing := list(filter(is_redacted, kept)):
        again = shlex.join(["longrein", "resume", str(root), *missing])
        raise ConfigError(f"A study does not store passwords. Give it again, in place of the stars: {again}")
    cwd, folders = _current_paths(command, root)
    with chdir(cwd):
        place = f"hydra.sweep.dir={quote(literal(str(root)))}"
        composer = Composer([*kept, *overrides, place], folders, command["config_name"])
        master = composer.compose(RunMode.MULTIRUN)
        master.hydra.mode = RunMode.MULTIRUN
        yield composer, master


def _current_paths(command: dict[str, Any], root: Path) -> tuple[Path, list[Path]]:
    """Return where the command's working directory and config folders are now. If one is gone, it is assumed to have
    moved with the study, or else with the directory in which `resume` is called."""
    old_cwd, old_root = Path(command["cwd"]), _old_root(command)
    cwd = Path.cwd()
    if old_cwd.is_dir():
        cwd = old_cwd
    elif old_root.is_relative_to(old_cwd):
        clone = _moved(old_cwd, old_root, root)
        if _moved(old_root, old_cwd, clone).parent == root.parent:  # The study has kept its place inside `clone`.
            cwd = clone
    folders = []
    for old in map(Path, command["config_dirs"]):
        places = (old, _moved(old, old_cwd, cwd), _moved(old, old_root, root))
        if not (folder := next(filter(Path.is_dir, places), None)):
            raise ConfigError(
                f"The study's --config-dir {old} is gone. Repeat its `longrein train` command with that folder's "
                f"new place and hydra.sweep.dir={root}"
            )
        folders.append(folder)
    return cwd, folders


def _moved(path: Path, old: Path, new: Path) -> Path:
    """Return where `path` is if it kept its position relative to `old` when that moved to `new`."""
    return Path(os.path.normpath(new / os.path.relpath(path, old)))


def _old_root(command: dict[str, Any]) -> Path:
    """Return the study's recorded directory. Format 2 has none, so the typed one or else `runs/study` is assumed."""
    typed = [item.partition("=")[2].strip("'\"") for item in command["overrides"] if key_of(item) == "hydra.sweep.dir"]
    return Path(command["cwd"], command.get("root") or (typed[-1] if typed else "runs/study"))


def take_up(root: Path, record: StudyRecord) -> None:
    """Copy the progress of the study that is already in `root` into `record`. Raise if `root` holds different work."""
    if not (root / study_record.NAME).exists():
        if (root / choosing.RECORD).exists() or RunDirectory(root).exists():
            raise ConfigError(f"{root} holds other runs. Choose another directory for the study.")
        return
    stored = StudyRecord.read(root)
    names = ["direction", "seeds", "space", "halving"]
    if any(trial.values for trial in stored.trials):
        names.append("metric")
    pairs = {name: (getattr(stored, name), getattr(record, name)) for name in names}
    lines = [f"  {name}: {text(old)} in the study, {text(new)} now" for name, (old, new) in pairs.items() if old != new]
    if lines:
        advice = "Repeat its command, use `longrein resume`, or choose another directory."
        raise ConfigError("\n".join([f"{root} holds a different study:", *lines, advice]))
    record.trials, record.tests, record.written = stored.trials, stored.tests, stored.written
    record.study_name, record.drawing, record.generation = stored.study_name, stored.drawing, stored.generation


def keep_earlier_defaults(planner: Planner, space: Space) -> None:
    """Give `space` the defaults that a study from an earlier release began with, so that its trials stay comparable."""
    if not study_record.is_study(planner.root):
        return
    stored = StudyRecord.read(planner.root)
    are_recorded = "root" in stored.command  # since format 3
    space.default_steps = stored.default_steps if are_recorded else _earlier_steps(planner.root, stored)
    if space.default_steps and not space.sets("steps"):
        space.fixed.append(f"steps={space.default_steps}")
    space.earlier_defaults = stored.earlier_defaults if are_recorded else _earlier_defaults(planner, space, stored)


def _earlier_steps(root: Path, stored: StudyRecord) -> int | None:
    """Return the `steps` of a study that began while `sweep=tune` set them, since its command lacks them."""
    runs = [RunDirectory(root / name) for trial in stored.trials for name in trial.runs]
    if steps := {run.config()["steps"] for run in runs if run.exists()}:
        return _STEPS_OF_FORMAT_2 if steps == {_STEPS_OF_FORMAT_2} else None
    return _STEPS_OF_FORMAT_2 if "sweep=tune" in stored.command["overrides"] else None


def _earlier_defaults(planner: Planner, space: Space, stored: StudyRecord) -> dict[str, list[str]]:
    """Return the overrides that reproduce the stored runs' settings, keyed by the group options that a trial chose."""
    begun = [trial for trial in stored.trials if trial.runs]
    first_runs = {options_in(trial.overrides): (trial.overrides, trial.runs) for trial in reversed(begun)}
    found: dict[str, dict[str, str]] = {}
    for overrides, names in [*first_runs.values(), ([], stored.tests.get("untuned", []))]:
        if not names or not (run := RunDirectory(planner.root / names[0])).exists():
            continue
        confirmed = ["env.action_limit=bounds"] if _has_wide_bounds(run) else []
        before, now = flatten(config_of(run)), flatten(planner.jobs(space.runs([*overrides, *confirmed])[:1])[0].config)
        if confirmed:
            found.setdefault(options_in(overrides), {})["env.action_limit"] = confirmed[0]
        typed = set(map(key_of, [*space.fixed, *overrides]))
        for key in sorted(before.keys() & now.keys() - typed):
            if before[key] != now[key] and (key.partition(".")[0] in _SECTIONS or key in _OTHER_KEYS):
                found.setdefault(options_in(overrides), {})[key] = f"{key}={written(before[key])}"
    return {options: list(by_key.values()) for options, by_key in found.items()}


def _has_wide_bounds(run: RunDirectory) -> bool:
    if not run.policy_file.exists():
        return False
    return bool(wide_bounds(Spaces.from_description(tensor_files.load_policy(run.policy_file)["spaces"])))
