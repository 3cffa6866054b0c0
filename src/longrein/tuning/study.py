"""Starting and resuming a study: checking it, running the search, and testing the winner."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from omegaconf import DictConfig

from longrein import processes
from longrein.config import hydra_settings
from longrein.config.compose import Composer
from longrein.config.overrides import key_of, require_few
from longrein.errors import ConfigError, Interrupted
from longrein.launch import choosing, sweep
from longrein.launch.base import Job
from longrein.launch.planning import Planner
from longrein.runs import console
from longrein.store import locks, study_record
from longrein.store.secrets import redact
from longrein.store.study_record import StudyRecord
from longrein.tuning import final_test, halving, population, search, stored_study
from longrein.tuning.proposing import Proposer, open_storage
from longrein.tuning.settings import Settings
from longrein.tuning.space import Space
from longrein.tuning.stored_study import composed_again

_SAMPLES = 10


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
    with composed_again(root, overrides) as (composer, master), hydra_settings.announced(master, multirun=True):
        start(composer, master, dry_run=False)


def check(root: Path, overrides: Sequence[str]) -> None:
    """Raise if the study cannot be resumed with these overrides. Nothing is written."""
    with console.silenced(), composed_again(root, overrides) as (composer, master), hydra_settings.published(master):
        _Study(composer, master).take_up()


class _Study:
    """A study that has passed the check. Only `run` writes anything."""

    def __init__(self, composer: Composer, master: DictConfig) -> None:
        processes.refuse_ranks("a study")
        with composer.explained():
            self.settings = settings = Settings.of(master)
        self.launcher = choosing.from_config(master)
        if not self.launcher.wait:
            raise ConfigError("A study needs each trial's result to choose the next. Leave launcher.wait at true.")
        _keep_storage_from_runs(master)
        self.planner = planner = Planner(composer, master, self.launcher)
        self.root, self.space = root, space = planner.root, Space(planner, settings)
        stored_study.keep_earlier_defaults(planner, space)
        trying = Proposer(settings, space, master)
        require_few(trying.most_trials * len(space.seeds))
        self.sample = _sample(planner, space, trying)
        config = self.sample[0].config
        ladder = halving.plan(settings, space, trying.most_trials, dict(config))
        if settings.generations:
            population.require_searchable(config, [*map(key_of, space.typed)])
        if space.for_the_search:
            self.sample = _sample(planner, space, Proposer(settings, space, master))
        command = stored_study.command_of(composer, root)
        self.record = StudyRecord(command, settings.metric, settings.direction, space.seeds, space.typed, ladder)
        self.record.default_steps, self.record.earlier_defaults = space.default_steps, space.earlier_defaults
        varies = {"steps", "agent", "env", "tuned"} & set(space.typed) and "steps" not in map(key_of, space.fixed)
        self.about = _describe(self.record, trying.most_trials, "their own" if varies else f"{config['steps']:,}")

    def take_up(self) -> dict[int, list[Job]]:
        """Load the study that is already in the directory, if any, and return its trials' jobs."""
        stored_study.take_up(self.root, self.record)
        return search.plan_recorded(self.planner, self.space, self.record)

    def run(self) -> None:
        root, record, settings, space = self.root, self.record, self.settings, self.space
        sweep.require_separate_wandb_runs(self.sample)
        with _submitting(root):
            jobs = self.take_up()
            storage = open_storage(settings, root, record)
            proposer = Proposer(settings, space, self.planner.master, storage, record.study_name)
            kind = population.Population if record.is_a_population else search.Search
            searching = kind(self.planner, space, settings, record, proposer, self.launcher, jobs)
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


def _sample(planner: Planner, space: Space, proposer: Proposer) -> list[Job]:
    """Draw trials until one passes the check, and return its jobs. If several in a row fail, raise the first error."""
    refusals = []
    for number in range(min(_SAMPLES, proposer.most_trials)):
        try:
            return planner.jobs(space.runs(proposer.ask(number).overrides))
        except ConfigError as error:
            refusals.append(error)
    raise refusals[0]


def _describe(record: StudyRecord, trials: int, steps: str) -> str:
    noun = "seeds" if len(record.seeds) > 1 else "seed"
    seeds = f"{noun} {', '.join(map(str, record.seeds))}"
    lines = [f"A study of {trials} trials of {steps} steps on {seeds}, to {record.direction} {record.metric}:"]
    lines += [f"  {key}={span}" for key, span in record.space.items()]
    if kept := dict.fromkeys(item for items in record.earlier_defaults.values() for item in items):
        lines.append(f"It keeps the defaults that it began with: {shlex.join(kept)}")
    if record.is_a_population:
        lines.append(f"They are a population, whose worst quarter is replaced {len(record.halving['rungs'])} times.")
    pairs = zip(record.halving["rungs"], record.halving["quotas"], strict=False)
    return "\n".join([*lines, *(f"At step {rung:,}, the best {quota} will go on." for rung, quota in pairs)])
