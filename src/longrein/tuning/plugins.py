"""Other people's sweeper plugins, which choose each batch of runs from the results so far."""

import signal
from collections.abc import Sequence
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf, open_dict, read_write

from longrein.config.compose import Composer
from longrein.config.overrides import key_of, literal
from longrein.errors import Cancelled, ConfigError, LongreinError
from longrein.launch import choosing, sweep
from longrein.launch.base import Job, Launcher
from longrein.launch.planning import Planner
from longrein.runs import console
from longrein.status import survey


class _Previewed(Exception):
    """A dry run ends with the first batch."""


class _Batches:
    """Stands in for the sweeper's launcher. A trial's value is its run's final evaluation return."""

    def __init__(self, planner: Planner, launcher: Launcher, fixed: list[str], dry_run: bool) -> None:
        self._planner, self._launcher, self._fixed, self._dry_run = planner, launcher, fixed, dry_run
        self.jobs: list[Job] = []

    def launch(self, trials: Sequence[Sequence[str]], initial_job_idx: int) -> list[JobReturn]:
        planner, root = self._planner, self._planner.root
        jobs = planner.jobs([[*self._fixed, *trial] for trial in trials], initial_job_idx)
        if not all(job.config["eval"]["episodes"] for job in jobs):
            raise ConfigError("A tuner compares the final evaluations, so eval.episodes must be at least 1.")
        if self._dry_run:
            sweep.preview(root, jobs, self._launcher)
            raise _Previewed
        sweep.freeze(jobs, planner.composer.origin)
        choosing.record(root, self._launcher)
        sweep.launch(root, jobs, self._launcher, "To go on, repeat the command on this directory.")
        self.jobs += jobs
        standings = survey.survey([job.directory for job in jobs])
        if any(each.state in ("interrupted", "not started") for each in standings):
            raise Cancelled(signal.SIGTERM, "To go on, repeat the command on this directory.")
        return [_result(standing) for standing in standings]


@console.notices()
def tune(composer: Composer, master: DictConfig, dry_run: bool) -> None:
    launcher = choosing.from_config(master)
    planner = Planner(composer, master, launcher)
    if not launcher.wait:
        raise ConfigError("A tuner needs each batch's results to choose the next. Leave launcher.wait at true.")
    parsed = planner.parsed()
    # The sweeper would strip the quotes from values that it does not vary, so it never sees those.
    (fixed,) = BasicSweeper.split_arguments([item for item in parsed if not item.is_sweep_override()], None)[0]
    searched = [str(item.input_line) for item in parsed if item.is_sweep_override()]
    if not searched:
        raise ConfigError("There is nothing to tune. Give a range, as in 'agent.lr=tag(log,interval(1e-4,1e-2))'.")
    with read_write(master.hydra), open_dict(master.hydra):
        master.hydra.sweeper.params, master.hydra.sweep.dir = None, literal(str(planner.root))
        master.hydra.launcher = OmegaConf.create({"_target_": _BASIC_LAUNCHER})
    batches = _Batches(planner, launcher, fixed, dry_run)
    with planner.composer.explained():
        try:
            sweeper: Any = Plugins.instance().instantiate_sweeper(
                hydra_context=HydraContext(planner.composer.loader, Callbacks()), task_function=id, config=master
            )
        except (ImportError, RuntimeError) as error:
            advice = "Install its plugin, or leave hydra.sweeper._target_ out."
            raise ConfigError(f"The sweeper {master.hydra.sweeper._target_} is not there: {error}\n{advice}") from error
    getattr(sweeper, "sweeper", sweeper).launcher = batches
    try:
        sweeper.sweep(searched)
    except _Previewed:
        print("Later batches depend on these runs' results.")
        return
    except ValueError as error:
        if not batches.jobs:
            raise ConfigError(f"The sweeper cannot search {' '.join(searched)}: {error}") from error
        if any(job.directory.is_finished() for job in batches.jobs):  # Otherwise it only lacks a best trial.
            raise
    finished = [job for job in batches.jobs if job.directory.is_finished()]
    sweep.conclude(planner.root, batches.jobs, launcher, tolerated=bool(finished))
    best = max(finished, key=lambda job: job.directory.summary()["eval_return"])
    chosen = " ".join(item for item in best.overrides if key_of(item) in map(key_of, searched))
    print(f"  Best     {chosen} ({best.directory.summary()['eval_return']:.5g}, in {best.directory.path})")
    print("           The best of many trials is partly luck. Run it again on new seeds before you report it.")


_BASIC_LAUNCHER = "hydra._internal.core_plugins.basic_launcher.BasicLauncher"


def _result(standing: survey.Standing) -> JobReturn:
    result = JobReturn(status=JobStatus.COMPLETED if standing.state == "finished" else JobStatus.FAILED)
    failure = LongreinError(f"The trial in {standing.directory.path} did not finish: {standing.error}")
    result.return_value = standing.summary["eval_return"] if standing.state == "finished" else failure
    return result
