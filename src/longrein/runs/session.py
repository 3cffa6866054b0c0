"""One process's work on a run: start or resume it, checkpoint it, and record how it ended."""

import logging
import shlex
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from longrein import loop, processes
from longrein.assembly.building import build
from longrein.assembly.policy_files import save_structure
from longrein.assembly.stored import own_defaults
from longrein.config import presets
from longrein.core import randomness
from longrein.core.settings import Config
from longrein.core.state.strictly import entry
from longrein.core.traits import Trait
from longrein.envs import instances
from longrein.errors import (
    Cancelled,
    ConfigError,
    EnvError,
    Interrupted,
    LongreinError,
    NonFiniteEnvError,
    NonFiniteError,
)
from longrein.runs import artifacts, console, exactness, hydra_job, resuming
from longrein.runs.artifacts import Artifacts
from longrein.runs.metrics import RunMetrics
from longrein.runs.metrics_writer import MetricsWriter
from longrein.runs.stop_signals import StopSignals
from longrein.store import secrets, tensor_files
from longrein.store.directory import BLANK_SUMMARY, Origin, RunDirectory

log = logging.getLogger(__name__)

_SHOW_EVERY_SECONDS, _SUMMARY_EVERY_SECONDS = 0.2, 5.0


@instances.for_one_run()
def run(directory: RunDirectory, config: Config, origin: Origin | None = None) -> dict[str, Any]:
    """Train until the run finishes or reaches its pause, and return its summary. Raise if it is interrupted or fails.

    An `origin` without `hydra` means that the caller is a Hydra app, which sets up the job itself.
    """
    artifacts.require_room(directory, config)
    if not directory.exists():
        directory.require_room()
        hydra_job.require_room(directory, origin.hydra if origin else None)
        resuming.rehearse(directory, config)
    with console.notices(), StopSignals() as stop, directory.locked():
        if directory.exists():
            directory.record()  # refuses a newer format
            if directory.has_begun():  # Until then there is nothing to lose, and a mistake may be corrected.
                resuming.require_same_experiment(directory, config)
            if directory.has_reached(config["steps"]):
                resuming.require_same_code(directory, config)
                summary = directory.summary()
                log.info(f"This run is already finished. To extend it, raise steps above {summary['total_steps']:,}.")
                return console.announce(directory, summary)
            if directory.is_paused():
                directory.pause_at(None)
        elif (directory.path / "launcher.json").exists():
            raise ConfigError(f"{directory.path} holds a sweep. Choose another directory for a single run.")
        else:
            directory.create(config, origin or Origin.here((), ()))
        hydra = origin.hydra if origin else directory.record().get("hydra")
        if not processes.is_supervised():  # An existing cancel file was meant for an earlier process.
            directory.cancel_file.unlink(missing_ok=True)
        secrets.forget()
        try:
            return hydra_job.run(directory, config, hydra, lambda: _work(directory, config, stop))
        finally:
            directory.cancel_file.unlink(missing_ok=True)


def _work(directory: RunDirectory, config: Config, stop: StopSignals) -> dict[str, Any]:
    with _threads(config["threads"]), randomness.isolated(0, "caller"), ExitStack() as resources:
        session = _Session(directory, config, stop, resources)
        with console.held_back() as notices:
            resumed = session.resume()
        with console.notices(directory.log_file, notices), session.recording_the_end():
            session.start(resumed)
            with exactness.noting_nondeterminism(session.inexact):
                session.train()
        return console.announce(directory, session.summary)


class _Resumed(NamedTuple):
    file: Path
    rows: bytes


class _Session:
    def __init__(self, directory: RunDirectory, config: Config, stop: StopSignals, resources: ExitStack) -> None:
        self.directory, self.config, self.stop = directory, config, stop
        self.summary: dict[str, Any] = BLANK_SUMMARY | directory.summary() | {"status": "running", "error": None}
        self.inexact: list[str] = []
        self.resources, self._seconds_before = resources, 0.0
        self.writer = MetricsWriter(directory)
        self._pause_step = directory.pause_step()

    @contextmanager
    def recording_the_end(self) -> Iterator[None]:
        try:
            yield
            self.summary["status"] = "finished" if self.metrics.is_over() else "paused"
            self.directory.write_summary(self.summary)
        except BaseException as error:
            # A signal also reaches a compiler's or an env's own subprocesses, whose death is no fault of the run.
            interrupted = isinstance(error, (Interrupted, KeyboardInterrupt)) or self.stop.received is not None
            cause = str(error) if isinstance(error, LongreinError) else f"{type(error).__name__}: {error}"
            failed = {"status": "failed", "error": secrets.scrub(cause)}
            self.summary |= {"status": "interrupted"} if interrupted else failed
            log.debug(cause, exc_info=None if interrupted else error)
            with suppress(LongreinError):  # The disk may be the cause.
                self.directory.write_summary(self.summary)
            if not isinstance(error, Interrupted):
                self.stop.raise_if_received()
            raise
        finally:
            self.resources.close()
            self.writer.close(self.summary)

    def resume(self) -> _Resumed | None:
        """Load the run's checkpoint, if it has one. Nothing is written, so a failure here changes nothing."""
        try:
            if not (checkpoint := resuming.Checkpoint.find(self.directory)):
                return None
            self._build(resuming=True)
            with self.stop.at_once():  # Replaying the envs may take long, and there is nothing to save yet.
                checkpoint.restore(self.experiment)
        except Exception:
            self.stop.raise_if_received()
            raise
        content = checkpoint.content
        with checkpoint.fitting(), entry("metrics"):
            self.metrics.load_state_dict(content["metrics"])
        log.info(f"Resuming {self._title()} at step {self.clock.step:,} in {self.directory.path}")
        self.inexact, self._seconds_before = content["inexact"], content["seconds"]
        changes = [*exactness.breaks(content, self.circumstances, self.config)]
        changes += exactness.corrections(checkpoint.version, self.experiment)
        if self.clock.step:
            for cause in [*changes, *self.experiment.source.losses]:
                log.warning(f"This resume is not bit-exact: {cause}.")
                self.inexact.append(f"step {self.clock.step}: {cause}")
        return _Resumed(checkpoint.path, content["rows"].tobytes())

    def start(self, resumed: _Resumed | None) -> None:
        directory, config = self.directory, self.config
        directory.write_summary(self.summary)
        directory.write_config(config)
        if resumed:  # Roll the files back to the checkpoint too. What came after it will be written again.
            if resumed.file != directory.checkpoint_file and directory.checkpoint_file.exists():
                directory.checkpoint_file.replace(directory.damaged_checkpoint_file)
            self.writer.restore(resumed.rows)
            self._save_best()
        else:
            self._build(resuming=False)
            log.info(f"Training {self._title()} for {self.clock.total:,} steps in {directory.path}")
            log.info(presets.describe(config))
        if line := self.experiment.source.keep_to_the_device():
            log.info(line)
        self._record_circumstances()
        if not directory.structure_file.exists():
            save_structure(directory, self.experiment)
        self.artifacts = Artifacts(directory, config["checkpoint"]["snapshot_every"], self.clock.step)
        self._began = time.monotonic() - self._seconds_before
        self._next_show = self._next_look = self._next_summary = self._next_due = 0.0
        self._next_checkpoint = time.monotonic() + config["checkpoint"]["every_seconds"]
        if not resumed:
            self._checkpoint()
        self.writer.open_loggers(config, self.clock.step)

    def train(self) -> None:
        self.progress = self.resources.enter_context(closing(console.Progress(self.clock.step, self.clock.total)))
        self.experiment.source.collect_blocks_while(self._is_quiet)
        try:
            if self.config["eval"]["at_start"] and not self.clock.step and not self.directory.rows():
                self.writer.add(self.metrics.first_row(self._raise_if_stopped))
            loop.train(self.experiment, self._running)
            if not self.metrics.is_over():
                return self._checkpoint()
            self._evaluate_last_row()
            self.metrics.measure_the_best(self._raise_if_stopped)
            self._save_best()
        except Interrupted as interruption:
            self._deliver_media()
            self._checkpoint()
            command = shlex.join(["longrein", "resume", str(self.directory.path)])
            raise type(interruption)(
                interruption.signal, f"Saved at step {self.clock.step:,}. Continue with: {command}"
            ) from None
        except EnvError as error:
            raise EnvError(f"Stopped at step {self.clock.step:,}. {error} The last checkpoint is intact.") from error
        except NonFiniteError as error:
            cause = str(error)
            try:  # Losses and steps on the device are read late, so an unread one may be the cause of this error.
                if not isinstance(error, NonFiniteEnvError):
                    self.metrics.settle()
            except NonFiniteError as earlier:
                cause = str(earlier)
            raise NonFiniteError(
                f"Stopped at step {self.clock.step:,}. {cause} The last checkpoint is intact."
            ) from error
        self._show()
        self._checkpoint()
        self.directory.previous_checkpoint_file.unlink(missing_ok=True)
        if not self.experiment.updates:
            log.warning("The agent was never updated: the run ended before the buffer had a batch. Raise steps.")

    def _running(self) -> bool:
        """Do the logging and saving that is due between iterations of the loop, and return whether to continue."""
        if self._is_quiet():
            return True
        self.artifacts.snapshot(self.clock.step, self.metrics.policy)
        if self.metrics.row_due():
            self._log_row()
        self._deliver_media()
        if self.metrics.is_over() or self.clock.step >= self._pause_step:
            return False
        self._raise_if_stopped()
        now = time.monotonic()
        if now >= self._next_checkpoint:
            self._checkpoint()
        if now >= self._next_show:
            self._next_show = now + _SHOW_EVERY_SECONDS
            self._show()
            if now >= self._next_summary:
                self._summarize()
        if self.clock.step >= self._next_due:
            intervals = self.config["log"]["every"], self.config["eval"]["every"], self.artifacts.every
            multiples = [(self.clock.step // n + 1) * n for n in intervals if n]
            self._next_due = min(self.clock.total, self._pause_step, *multiples)
        return True

    def _raise_if_stopped(self) -> None:
        """Raise if a signal or `longrein cancel` has asked the run to stop."""
        self.stop.raise_if_received()
        if (now := time.monotonic()) >= self._next_look:
            self._next_look = now + _SHOW_EVERY_SECONDS
            if self.directory.cancel_file.exists():
                raise Cancelled(signal.SIGTERM)

    def _record_circumstances(self) -> None:
        directory, code = self.directory, self.circumstances["code"]
        directory.update_record(
            versions=self.circumstances["conditions"],
            at_defaults=own_defaults(self.config),
            code=exactness.history(directory.record().get("code", {}), code) if self.clock.step else code,
            keeps_experience=Trait.LASTING_STORE in self.experiment.buffer.offers,
        )
        if outdated := directory.edits():
            log.warning(f"{', '.join(outdated)} changed after this process imported it, so this run has the old code.")

    def _is_quiet(self) -> bool:
        """Whether nothing is due between iterations of the loop."""
        outbox, now = self.outbox, time.monotonic()
        is_early = self.clock.step < self._next_due and now < self._next_show and now < self._next_checkpoint
        return is_early and self.stop.received is None and outbox.ending is None and not outbox.media

    def _deliver_media(self) -> None:
        media = self.outbox.media
        while media:
            self.artifacts.keep(item := media.popleft(), self.clock.step)
            self.writer.show(item, self.clock.step)

    def _log_row(self) -> None:
        best = self.metrics.best
        self.writer.add(self.metrics.row(self._seconds, self._raise_if_stopped))
        if self.metrics.best is not best:
            self._save_best()

    def _checkpoint(self) -> None:
        directory = self.directory
        self.metrics.require_healthy()
        checkpoint = {
            "experiment": self.experiment.state_dict(),
            "metrics": self.metrics.state_dict(),
            "rows": np.frombuffer(self.writer.content(), np.uint8),
            "seconds": self._seconds(),
            "inexact": self.inexact,
            **self.circumstances,
        }
        tensor_files.save(directory.checkpoint_file, checkpoint, keep_old_as=directory.previous_checkpoint_file)
        tensor_files.save(directory.policy_file, self.metrics.policy())
        self._summarize()
        self.writer.saved(self.clock.step, in_a_hurry=self.stop.received is not None)
        self._next_checkpoint = time.monotonic() + self.config["checkpoint"]["every_seconds"]

    def _build(self, resuming: bool) -> None:
        self.experiment = build(self.config, resuming)
        self.resources.callback(self.experiment.source.close)
        self.clock, self.outbox = self.experiment.clock, self.experiment.agent.context.outbox
        self.metrics = self.resources.enter_context(closing(RunMetrics(self.experiment, self.config)))
        conditions = exactness.conditions(self.config, self.experiment.agent.context)
        self.circumstances: dict[str, Any] = {"conditions": conditions, "code": exactness.code(self.config)}
        self.circumstances["total"] = self.clock.total

    def _title(self) -> str:
        config, device = self.config, self.experiment.agent.context.device
        circumstances = f"seed {config['seed']}, {exactness.name_of(device)}"
        return f"{config['groups']['agent']} on {config['env']['id']} ({circumstances})"

    def _evaluate_last_row(self) -> None:
        rows = self.directory.rows() or [{"step": self.clock.step, "updates": 0}]
        if self.config["eval"]["episodes"] and "eval/return" not in rows[-1]:
            rows[-1] = self.metrics.final_row(rows[-1], self._raise_if_stopped)
            self.writer.amend(rows)

    def _save_best(self) -> None:
        if self.metrics.best:
            tensor_files.save(self.directory.best_policy_file, self.metrics.best)

    def _summarize(self) -> None:
        self.summary |= self.metrics.results() | {"train_seconds": round(self._seconds(), 3)}
        self.summary |= {"exact": not self.inexact, "inexact_because": self.inexact}
        self.directory.write_summary(self.summary)
        self._next_summary = time.monotonic() + _SUMMARY_EVERY_SECONDS

    def _show(self) -> None:
        returns = {"return": self.metrics.train_return, "eval": self.metrics.evaluation.get("return")}
        returns |= self.metrics.measures() | {f"{name}_limit": limit for name, limit in self.metrics.limits().items()}
        details = "  ".join(f"{name} {'-' if value is None else f'{value:.5g}'}" for name, value in returns.items())
        self.progress.show(self.clock.step, details)

    def _seconds(self) -> float:
        return time.monotonic() - self._began


@contextmanager
def _threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
