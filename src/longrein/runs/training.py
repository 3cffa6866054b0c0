"""One process's work on a run: start or resume it, checkpoint it, and record how it ended."""

import itertools
import logging
import shlex
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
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
from longrein.core.world import World
from longrein.errors import (
    EnvError,
    Interrupted,
    LongreinError,
    NonFiniteEnvError,
    NonFiniteError,
)
from longrein.runs import console, exactness, health, resuming
from longrein.runs.agreement import Agreement
from longrein.runs.artifacts import Artifacts
from longrein.runs.evaluator import Evaluator
from longrein.runs.metrics import RunMetrics
from longrein.runs.metrics_writer import MetricsWriter
from longrein.runs.ranks import Ranks
from longrein.runs.stop_signals import StopSignals
from longrein.store import inputs, secrets, tensor_files
from longrein.store.directory import BLANK_SUMMARY, RunDirectory

log = logging.getLogger(__name__)

_SHOW_EVERY_SECONDS, _SUMMARY_EVERY_SECONDS = 0.2, 5.0
# While a logger waits for a checkpoint, one is saved every 10 seconds, unless that would take over 3% of the time.
_SOONEST_CHECKPOINT, _SHARE_OF_CHECKPOINTS = 10.0, 0.03


def work(directory: RunDirectory, config: Config, stop: StopSignals, ranks: Ranks) -> dict[str, Any]:
    """Do one process's part of the training, and return the summary."""
    with _threads(config["threads"]), randomness.isolated(0, "caller"), ExitStack() as resources:
        with console.held_back() as notices, ranks.explaining():
            training = _Training(directory, config, stop, resources, ranks.world)
            resumed = training.resume()
        with (
            console.notices(directory.log_file, notices) if training.leads else nullcontext(),
            training.recording_the_end() if training.leads else nullcontext(),
            ranks.explaining(),
        ):
            training.start(resumed)
            with exactness.noting_nondeterminism(training.inexact):
                training.train()
        return training.summary


class _Resumed(NamedTuple):
    file: Path
    rows: bytes


class _Training:
    """One process's training of a run.

    All ranks go through the same steps. Rank 0 `leads` and writes the run's files, while the others write only their
    part of a checkpoint.
    """

    def __init__(
        self, directory: RunDirectory, config: Config, stop: StopSignals, resources: ExitStack, world: World
    ) -> None:
        self.world, self.leads, self.agreement = world, not world.rank, Agreement(world, stop, directory.cancel_file)
        self._shares: str | None = None  # the name of the other processes' files in the last checkpoint
        self.directory, self.config, self.stop = directory, config, stop
        self.summary: dict[str, Any] = BLANK_SUMMARY | directory.summary() | {"status": "running", "error": None}
        self.inexact: list[str] = []
        self.resources, self._seconds_before = resources, 0.0
        self.writer = MetricsWriter(directory)
        self._pause_step = world.first(directory.pause_step())

    @contextmanager
    def recording_the_end(self) -> Iterator[None]:
        try:
            yield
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
            # Replaying the envs may take long, and there is nothing to save yet. Several processes must stop together.
            with nullcontext() if self.world.is_connected else self.stop.at_once():
                checkpoint.restore(self.experiment)
        except Exception:
            self.stop.raise_if_received()
            raise
        content = checkpoint.content
        with checkpoint.fitting(), entry("metrics"):
            self.metrics.load_state_dict(content["metrics"])
        log.info(f"Resuming {self._title()} at step {self.clock.step:,} in {self.directory.path}")
        self.inexact, self._seconds_before, self._shares = content["inexact"], content["seconds"], content.get("shares")
        changes = [*exactness.breaks(content, self.circumstances, self.config)]
        changes += exactness.corrections(checkpoint.version, self.experiment)
        if self.clock.step:
            for cause in dict.fromkeys(itertools.chain(*self.world.gather([*changes, *self.experiment.source.losses]))):
                log.warning(f"This resume is not bit-exact: {cause}.")
                self.inexact.append(f"step {self.clock.step}: {cause}")
        return _Resumed(checkpoint.path, content["rows"].tobytes())

    def start(self, resumed: _Resumed | None) -> None:
        directory, config = self.directory, self.config
        if self.leads:
            self._take_up_the_files(resumed)
        if not resumed:
            self._build(resuming=False)
            log.info(f"Training {self._title()} for {self.clock.total:,} steps in {directory.path}")
            log.info(presets.describe(config))
        if line := self.experiment.source.use_device_path():
            log.info(line)
        if self.leads:
            self._record_circumstances()
            if not directory.structure_file.exists():
                save_structure(directory, self.experiment)
            self.artifacts = Artifacts(directory, config["checkpoint"]["snapshot_every"], self.clock.step)
        if (pause := config["checkpoint"]["pause_at"]) and pause > self.clock.step:
            self._pause_step = min(self._pause_step, pause)
        self._filmed, self._early_checkpoint = self.clock.step, time.monotonic() + _SOONEST_CHECKPOINT
        self._began = time.monotonic() - self._seconds_before
        self._next_show = self._next_summary = self._next_due = 0.0
        self._next_checkpoint = time.monotonic() + config["checkpoint"]["every_seconds"]
        if not resumed:
            self._checkpoint()
        if self.leads:
            self.writer.open_loggers(config, self.clock.step)
            self.progress = self.resources.enter_context(closing(console.Progress(self.clock.step, self.clock.total)))

    def _take_up_the_files(self, resumed: _Resumed | None) -> None:
        directory = self.directory
        directory.write_summary(self.summary)
        directory.write_config(self.config)
        if resumed:  # Roll the files back to the checkpoint too. What came after it will be written again.
            if resumed.file != directory.checkpoint_file and directory.checkpoint_file.exists():
                directory.checkpoint_file.replace(directory.damaged_checkpoint_file)
            self.writer.restore(resumed.rows)
            self._save_best()

    def train(self) -> None:
        self.experiment.source.collect_blocks_while(self._is_quiet)
        try:
            if self.config["eval"]["at_start"] and not self.clock.step and not self.world.first(self.directory.rows()):
                self._write(self.metrics.first_row())
            loop.train(self.experiment, self._running)
            if not self.metrics.is_over():
                return self._end("paused")
            self._evaluate_last_row()
            self.metrics.measure_the_best()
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
                    health.settle(self.experiment)
            except NonFiniteError as earlier:
                cause = str(earlier)
            raise NonFiniteError(
                f"Stopped at step {self.clock.step:,}. {cause} The last checkpoint is intact."
            ) from error
        self._show()
        self._end("finished")
        if self.leads:
            self.directory.previous_checkpoint_file.unlink(missing_ok=True)
            self.directory.remove_rank_files(but=[self._shares])
        if not self.experiment.updates:
            log.warning("The agent was never updated: the run ended before the buffer had a batch. Raise steps.")

    def _end(self, status: str) -> None:
        self._checkpoint()
        self.summary = self.world.first(self.summary | {"status": status})

    def _running(self) -> bool:
        """Do the logging and saving that is due between iterations of the loop, and return whether to continue."""
        if not self._is_due():
            self._deliver_media()
            return True
        if self.leads:
            self.artifacts.snapshot(self.clock.step, self.metrics.policy)
            self._film_if_due()
        if self.metrics.row_due():
            self._log_row()
        self._deliver_media()
        if self.metrics.is_over() or self.clock.step >= self._pause_step:
            return False
        now = time.monotonic()
        is_to_save = now >= self._next_checkpoint or (now >= self._early_checkpoint and self.writer.is_awaited())
        if self.agreement.meet(self.clock.step, self.experiment.agent.updates, is_to_save):
            self._checkpoint()
        if now >= self._next_show:
            self._next_show = now + _SHOW_EVERY_SECONDS
            self._show()
            if now >= self._next_summary:
                self._summarize()
        if self.clock.step >= self._next_due:
            intervals = [self.config[section]["every"] for section in ("log", "eval")]
            intervals += [self.config["checkpoint"]["snapshot_every"], self.config["eval"]["video_every"]]
            multiples = [(self.clock.step // n + 1) * n for n in intervals if n]
            self._next_due = min(self.clock.total, self._pause_step, *multiples)
        return True

    def _record_circumstances(self) -> None:
        directory, code = self.directory, self.circumstances["code"]
        if processes.is_supervised() and not self.clock.step and (edits := directory.edits()):
            log.warning(f"{', '.join(edits)} changed while this run was queued. It runs the code as it is now.")
            directory.update_record(changed_while_queued=edits)
        if not self.clock.step:
            training = [run.path.name for run in inputs.runs(self.config).values() if run.is_live()]
            directory.update_record(inputs=inputs.states(self.config), inputs_in_training=training)
        record = directory.record()
        self.outbox.caveats += [
            f"{name} changed while it was queued" for name in record.get("changed_while_queued", ())
        ]
        self.outbox.caveats += [f"it read {name} in mid-training" for name in record.get("inputs_in_training", ())]
        directory.update_record(
            versions=self.circumstances["conditions"],
            at_defaults=own_defaults(self.config),
            code=exactness.history(directory.record().get("code", {}), code) if self.clock.step else code,
            keeps_experience=Trait.LASTING_STORE in self.experiment.buffer.offers,
        )
        if outdated := directory.edits():
            log.warning(f"{', '.join(outdated)} changed after this process imported it, so this run has the old code.")

    def _is_due(self) -> bool:
        """Whether there is anything to do between iterations of the loop. All processes give the same answer."""
        step = self.clock.step
        if step >= self._next_due or self.agreement.is_due(step, self.experiment.agent.updates):
            return True
        return not self.world.is_connected and (
            self.outbox.ending is not None or time.monotonic() >= self._next_checkpoint
        )

    def _is_quiet(self) -> bool:
        return not (self.outbox.media or self._is_due())

    def _film_if_due(self) -> None:
        every, before, self._filmed = self.config["eval"]["video_every"], self._filmed, self.clock.step
        if every and self.clock.step // every > before // every:
            try:
                self.outbox.media.append(self.evaluator.video())
            except LongreinError as error:  # A node without a display must not end the run.
                self.outbox.warn_once(f"No video was made. {error}", "video")

    def _deliver_media(self) -> None:
        media = self.outbox.media
        while media:
            item = media.popleft()
            if self.leads:
                self.artifacts.keep(item, self.clock.step)
                self.writer.show(item, self.clock.step)

    def _log_row(self) -> None:
        best = self.metrics.best
        self._write(self.metrics.row(self._seconds))
        if self.metrics.best is not best:
            self._save_best()

    def _write(self, row: dict[str, Any]) -> None:
        if self.leads:
            self.writer.add(row)

    def _checkpoint(self) -> None:
        """Save a checkpoint and the policy. Rank 0 writes last, so a checkpoint that exists has every rank's part."""
        directory, world, began = self.directory, self.world, time.monotonic()
        health.require_healthy(self.experiment)
        health.require_same_weights(self.experiment)
        checkpoint = {
            "experiment": self.experiment.state_dict(),
            "metrics": self.metrics.state_dict(),
            "rows": np.frombuffer(self.writer.content() if self.leads else b"", np.uint8),
            "seconds": self._seconds(),
            "inexact": self.inexact,
            **self.circumstances,
        }
        if world.is_connected:
            checkpoint["shares"] = world.first(uuid.uuid4().hex[:12])
            if not self.leads:
                tensor_files.save(directory.rank_file(checkpoint["shares"], world.rank), checkpoint)
            world.gather(None)
        if self.leads:
            tensor_files.save(directory.checkpoint_file, checkpoint, keep_old_as=directory.previous_checkpoint_file)
            directory.remove_rank_files(but=[self._shares, checkpoint.get("shares")])
            tensor_files.save(directory.policy_file, self.metrics.policy())
            self._summarize()
            self.writer.saved(self.clock.step, in_a_hurry=self.stop.received is not None)
        self._shares, now = checkpoint.get("shares"), time.monotonic()
        self._early_checkpoint = now + max(_SOONEST_CHECKPOINT, (now - began) / _SHARE_OF_CHECKPOINTS)
        self._next_checkpoint = now + self.config["checkpoint"]["every_seconds"]

    def _build(self, resuming: bool) -> None:
        self.experiment = build(self.config, resuming)
        self.resources.callback(self.experiment.source.close)
        self.clock, self.outbox = self.experiment.clock, self.experiment.agent.context.outbox
        self.evaluator = self.resources.enter_context(closing(Evaluator(self.experiment, self.config)))
        self.metrics = RunMetrics(self.experiment, self.config, self.evaluator, self.agreement.on_rank_zero)
        conditions = exactness.conditions(self.config, self.experiment.agent.context)
        self.circumstances: dict[str, Any] = {"conditions": conditions, "code": exactness.code(self.config)}
        self.circumstances["total"] = self.clock.total

    def _title(self) -> str:
        config, device = self.config, self.experiment.agent.context.device
        circumstances = f"seed {config['seed']}, {exactness.name_of(device)}"
        if self.world.size > 1:
            circumstances += f", {self.world.size} processes"
        return f"{config['groups']['agent']} on {config['env']['id']} ({circumstances})"

    def _evaluate_last_row(self) -> None:
        rows = self.directory.rows() or [{"step": self.clock.step, "updates": 0}]
        if self.config["eval"]["episodes"] and self.world.first("eval/return" not in rows[-1]):
            rows[-1] = self.metrics.final_row(rows[-1])
            if self.leads:
                self.writer.amend(rows)

    def _save_best(self) -> None:
        if self.metrics.best and self.leads:
            tensor_files.save(self.directory.best_policy_file, self.metrics.best)

    def _summarize(self) -> None:
        if not self.leads:
            return
        self.summary |= self.metrics.results() | {"train_seconds": round(self._seconds(), 3)}
        self.summary |= {"exact": not self.inexact, "inexact_because": self.inexact}
        self.directory.write_summary(self.summary)
        self._next_summary = time.monotonic() + _SUMMARY_EVERY_SECONDS

    def _show(self) -> None:
        if not self.leads:
            return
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
