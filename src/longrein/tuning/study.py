"""A study from start to end: check it, search, and put the winner to the test."""

import shlex
from collections.abc import Sequence
from contextlib import chdir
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
from longrein.store.study_record import StudyRecord
from longrein.tuning import halving, verdict
from longrein.tuning.proposing import Proposer
from longrein.tuning.search import Search
from longrein.tuning.settings import Settings
from longrein.tuning.space import Space

_SAMPLES = 10


@console.notices()
def start(composer: Composer, master: DictConfig, dry_run: bool) -> None:
    settings, launcher = Settings.of(master), choosing.from_config(master)
    if not launcher.wait:
        raise ConfigError("A study needs each trial's result to choose the next. Leave launcher.wait at true.")
    planner = Planner(composer, master, launcher)
    root, space = planner.root, Space(planner, settings)
    trying = Proposer(settings, space, master)
    require_few(trying.most_trials * len(space.seeds))
    config = _sample(planner, space, trying)[0].config
    ladder = halving.plan(settings, trying.most_trials, config["steps"], _interval(settings, space, config))
    sample = _sample(planner, space, Proposer(settings, space, master))
    command = {
        "overrides": composer.overrides,
        "config_dirs": list(map(str, composer.config_dirs)),
        "config_name": composer.config_name,
        "cwd": str(Path.cwd()),
    }
    record = StudyRecord(command, settings.metric, settings.direction, space.seeds, space.typed, ladder)
    varies = {"steps", "agent", "env", "tuned"} & set(space.typed) and "steps" not in map(key_of, space.fixed)
    about = _describe(record, trying.most_trials, "their own" if varies else f"{config['steps']:,}")
    if dry_run:
        print(f"{about}\nA trial might be:")
        return sweep.preview(root, sample, launcher)
    sweep.require_own_pages(sample)
    with locks.held(root / ".study.lock"):
        _take_up(root, record)
        search = Search(planner, space, settings, record, Proposer(settings, space, master, root), launcher)
        choosing.record(root, launcher)
        print(f"{about}\nIt is kept in {root}", flush=True)
        try:
            search.run(sample)
            verdict.conclude(planner, space, settings, record, launcher)
        except Interrupted as interruption:
            advice = f"{interruption.detail} Continue with: {shlex.join(['longrein', 'resume', str(root)])}"
            raise type(interruption)(interruption.signal, advice.strip()) from None


def resume(root: Path, overrides: Sequence[str]) -> None:
    """Repeat the study's command, where it was typed."""
    command = StudyRecord.read(root).command
    replaced = {"hydra.sweep.dir", *map(key_of, overrides)}
    dropped = ("launcher", "hydra.launcher", "hydra/launcher") if "launcher" in replaced else ()
    kept = [
        item for item in command["overrides"] if key_of(item) not in replaced and not key_of(item).startswith(dropped)
    ]
    with chdir(command["cwd"] if Path(command["cwd"]).is_dir() else Path.cwd()):
        folders = list(map(Path, command["config_dirs"]))
        composer = Composer([*kept, *overrides, f"hydra.sweep.dir={root}"], folders, command["config_name"])
        master = composer.compose(RunMode.MULTIRUN)
        master.hydra.mode = RunMode.MULTIRUN
        with hydra_settings.announced(master, multirun=True):
            start(composer, master, dry_run=False)


def _sample(planner: Planner, space: Space, proposer: Proposer) -> list[Job]:
    """The runs of a trial that passes the check. If none of several does, the space itself is at fault."""
    refusals = []
    for number in range(min(_SAMPLES, proposer.most_trials)):
        try:
            return planner.jobs(space.runs(proposer.ask(number).overrides))
        except ConfigError as error:
            refusals.append(error)
    raise refusals[0]


def _interval(settings: Settings, space: Space, config: dict) -> int:
    """Every how many steps the metric is logged. For halving, one that comes only at the end is made to come sooner."""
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
        space.fixed.append(f"{key}={every}")
    return every or config["steps"]


def _take_up(root: Path, record: StudyRecord) -> None:
    """The trials of the study that is already there."""
    if not (root / study_record.NAME).exists():
        if (root / choosing.RECORD).exists() or RunDirectory(root).exists():
            raise ConfigError(f"{root} holds other runs. Choose another directory for the study.")
        return
    stored = StudyRecord.read(root)
    judged = any(trial.values for trial in stored.trials)
    names = ["direction", "seeds", "space", "halving", *["metric"] * judged]
    lines = [
        f"  {name}: {text(getattr(stored, name))} in the study, {text(getattr(record, name))} now"
        for name in names
        if getattr(stored, name) != getattr(record, name)
    ]
    if lines:
        advice = "Repeat its command, use `longrein resume`, or choose another directory."
        raise ConfigError("\n".join([f"{root} holds a different study:", *lines, advice]))
    record.trials, record.tests = stored.trials, stored.tests


def _describe(record: StudyRecord, trials: int, steps: str) -> str:
    seeds = f"seed{'s' * (len(record.seeds) > 1)} {', '.join(map(str, record.seeds))}"
    lines = [f"A study of {trials} trials of {steps} steps on {seeds}, to {record.direction} {record.metric}:"]
    lines += [f"  {key}={span}" for key, span in record.space.items()]
    pairs = zip(record.halving["rungs"], record.halving["quotas"], strict=True)
    return "\n".join([*lines, *(f"At step {rung:,}, the best {quota} will go on." for rung, quota in pairs)])
