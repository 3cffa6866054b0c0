"""Starting and resuming a study: checking it, running the search, and testing the winner."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from hydra.types import RunMode
from omegaconf import DictConfig

from longrein.config import hydra_settings
from longrein.config.compose import Composer
from longrein.config.overrides import key_of, require_few
from longrein.errors import ConfigError, Interrupted
from longrein.launch import choosing, sweep
from longrein.launch.base import Job
from longrein.launch.planning import Planner
from longrein.runs import console
from longrein.store import locks, study_record
from longrein.store.differences import text
from longrein.store.directory import RunDirectory
from longrein.store.secrets import redact
from longrein.store.study_record import StudyRecord
from longrein.tuning import command, earlier_defaults, final_test, halving, search, storage
from longrein.tuning.proposing import Proposer
from longrein.tuning.settings import Settings
from longrein.tuning.space import Space

_SAMPLES = 10
_STEPS_OF_FORMAT_2 = 20_000  # what `sweep=tune` set


@console.notices()
def start(composer: Composer, master: DictConfig, dry_run: bool) -> None:
    study = _Study(composer, master)
    if dry_run:
        print(f"{study.about}\nA trial might be:")
        sweep.preview(study.root, study.sample, study.launcher)
    else:
        study.run()


def resume(root: Path, overrides: Sequence[str]) -> None:
    """Repeat the study's command, with these overrides."""
    with _composed_again(root, overrides) as (composer, master), hydra_settings.announced(master, multirun=True):
        start(composer, master, dry_run=False)


def check(root: Path, overrides: Sequence[str]) -> None:
    """Raise if the study cannot be resumed with these overrides. Nothing is written."""
    with console.silenced(), _composed_again(root, overrides) as (composer, master), hydra_settings.published(master):
        _Study(composer, master).take_up()


@contextmanager
def _composed_again(root: Path, overrides: Sequence[str]) -> Iterator[tuple[Composer, DictConfig]]:
    with command.repeated(StudyRecord.read(root).command, root, overrides) as composer:
        master = composer.compose(RunMode.MULTIRUN)
        master.hydra.mode = RunMode.MULTIRUN
        yield composer, master


class _Study:
    """A study that has passed the check. Only `run` writes anything."""

    def __init__(self, composer: Composer, master: DictConfig) -> None:
        with composer.explained():
            self.settings = settings = Settings.of(master)
        self.launcher = choosing.from_config(master)
        if not self.launcher.wait:
            raise ConfigError("A study needs each trial's result to choose the next. Leave launcher.wait at true.")
        _keep_storage_from_runs(master)
        self.planner = planner = Planner(composer, master, self.launcher)
        self.root, self.space = root, space = planner.root, Space(planner, settings)
        default_steps = _default_steps(root)
        if default_steps and not space.sets("steps"):
            space.fixed.append(f"steps={default_steps}")
        space.earlier_defaults = earlier_defaults.find(planner, space)
        trying = Proposer(settings, space, master)
        require_few(trying.most_trials * len(space.seeds))
        self.sample = _sample(planner, space, trying)
        config = self.sample[0].config
        ladder = halving.plan(settings, trying.most_trials, config["steps"], _interval(settings, space, config))
        if space.for_the_search:
            self.sample = _sample(planner, space, Proposer(settings, space, master))
        typed = command.to_record(composer, root)
        self.record = StudyRecord(
            typed, settings.metric, settings.direction, space.seeds, space.typed, ladder, default_steps=default_steps
        )
        self.record.earlier_defaults = space.earlier_defaults
        varies = {"steps", "agent", "env", "tuned"} & set(space.typed) and "steps" not in map(key_of, space.fixed)
        self.about = _describe(self.record, trying.most_trials, "their own" if varies else f"{config['steps']:,}")

    def take_up(self) -> dict[int, list[Job]]:
        """Load the study that is already in the directory, if any, and return its trials' jobs."""
        _take_up(self.root, self.record)
        return search.plan_recorded(self.planner, self.space, self.record)

    def run(self) -> None:
        root, record, settings, space = self.root, self.record, self.settings, self.space
        sweep.require_own_pages(self.sample)
        with _submitting(root):
            jobs = self.take_up()
            kept_in = storage.open_for(settings, root, record)
            proposer = Proposer(settings, space, self.planner.master, kept_in, record.study_name)
            searching = search.Search(self.planner, space, settings, record, proposer, self.launcher, jobs)
            choosing.record(root, self.launcher)
            print(f"{self.about}\nIt is kept in {root}", flush=True)
            try:
                searching.run(self.sample)
                final_test.conclude(self.planner, space, settings, record, self.launcher)
            except Interrupted as interruption:
                advice = f"{interruption.detail} Continue with: {shlex.join(['longrein', 'resume', str(root)])}"
                raise type(interruption)(interruption.signal, advice.strip()) from None


@contextmanager
def _submitting(root: Path) -> Iterator[None]:
    """Hold the lock that lets only one process run the study. A cancel request for an earlier process is dropped."""
    if root.is_dir() and not study_record.is_live(root):
        (root / study_record.CANCEL).unlink(missing_ok=True)
    with locks.held(root / study_record.LOCK):
        try:
            yield
        finally:
            (root / study_record.CANCEL).unlink(missing_ok=True)


def _keep_storage_from_runs(master: DictConfig) -> None:
    """Drop sweeper overrides with a password, such as the storage's URL, from the Hydra overrides that runs record."""
    master.hydra.overrides.hydra = [
        item
        for item in hydra_settings.typed(master, "hydra")
        if not (key_of(item).startswith("hydra.sweeper") and redact(item) != item)
    ]


def _default_steps(root: Path) -> int | None:
    """Return the `steps` of a stored study that began while `sweep=tune` set them, since its command lacks them."""
    if not study_record.is_study(root):
        return None
    stored = StudyRecord.read(root)
    if "root" in stored.command:  # since format 3
        return stored.default_steps
    runs = [RunDirectory(root / name) for trial in stored.trials for name in trial.runs]
    if steps := {run.config()["steps"] for run in runs if run.exists()}:
        return _STEPS_OF_FORMAT_2 if steps == {_STEPS_OF_FORMAT_2} else None
    return _STEPS_OF_FORMAT_2 if "sweep=tune" in stored.command["overrides"] else None


def _sample(planner: Planner, space: Space, proposer: Proposer) -> list[Job]:
    """Return the jobs of a trial that passes the check. If several trials all fail it, blame the space and raise."""
    refusals = []
    for number in range(min(_SAMPLES, proposer.most_trials)):
        try:
            return planner.jobs(space.runs(proposer.ask(number).overrides))
        except ConfigError as error:
            refusals.append(error)
    raise refusals[0]


def _interval(settings: Settings, space: Space, config: dict) -> int:
    """Return the number of steps between logged values of the metric. If the metric would be logged only at the end and
    halving needs it sooner, an override for that is added to `space`."""
    section = "eval" if settings.metric.startswith("eval/") else "log"
    key, every = f"{section}.every", config[section]["every"]
    if section == "eval" and not config["eval"]["episodes"]:
        raise ConfigError(f"The study compares {settings.metric}, so eval.episodes must be at least 1.")
    if settings.rungs and (varying := {"steps", key} & set(map(key_of, space.typed))):
        raise ConfigError(f"Halving compares trials at the same steps, so it cannot search {varying.pop()}.")
    presets = {"agent", "env", "tuned"} & set(space.typed)
    if settings.rungs and presets and not {"steps", key} <= set(map(key_of, space.fixed)):
        raise ConfigError(f"Each {presets.pop()} has a preset of its own, so for halving, give steps and {key}.")
    if config["eval"]["stop_at"] is not None and not config["eval"]["every"]:
        raise ConfigError("With eval.every=0 nothing is evaluated before the end, so eval.stop_at would stop no trial.")
    if settings.rungs and not every and key not in map(key_of, space.fixed):
        every = -(-config["steps"] // settings.reduction**settings.rungs)
        space.for_the_search.append(f"{key}={every}")
    return every or config["steps"]


def _take_up(root: Path, record: StudyRecord) -> None:
    """Copy the progress of the study that is already in `root` into `record`. Raise if `root` holds different work."""
    if not (root / study_record.NAME).exists():
        if (root / choosing.RECORD).exists() or RunDirectory(root).exists():
            raise ConfigError(f"{root} holds other runs. Choose another directory for the study.")
        return
    stored = StudyRecord.read(root)
    names = ["direction", "seeds", "space", "halving"]
    if any(trial.values for trial in stored.trials):
        names.append("metric")
    lines = [
        f"  {name}: {text(getattr(stored, name))} in the study, {text(getattr(record, name))} now"
        for name in names
        if getattr(stored, name) != getattr(record, name)
    ]
    if lines:
        advice = "Repeat its command, use `longrein resume`, or choose another directory."
        raise ConfigError("\n".join([f"{root} holds a different study:", *lines, advice]))
    record.trials, record.tests, record.written = stored.trials, stored.tests, stored.written
    record.study_name, record.drawing = stored.study_name, stored.drawing


def _describe(record: StudyRecord, trials: int, steps: str) -> str:
    noun = "seeds" if len(record.seeds) > 1 else "seed"
    seeds = f"{noun} {', '.join(map(str, record.seeds))}"
    lines = [f"A study of {trials} trials of {steps} steps on {seeds}, to {record.direction} {record.metric}:"]
    lines += [f"  {key}={span}" for key, span in record.space.items()]
    if kept := dict.fromkeys(item for items in record.earlier_defaults.values() for item in items):
        lines.append(f"It keeps the defaults that it began with: {shlex.join(kept)}")
    pairs = zip(record.halving["rungs"], record.halving["quotas"], strict=True)
    return "\n".join([*lines, *(f"At step {rung:,}, the best {quota} will go on." for rung, quota in pairs)])
