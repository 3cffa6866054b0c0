"""The interface of a logger."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from longrein.core.outbox import Media


@dataclass(frozen=True)
class RunInfo:
    directory: Path
    config: dict[str, Any]
    id: str  # the same after every resume
    name: str
    group: str  # shared by the seeds of one config
    step: int  # the step at which this process starts or resumes the run


class Logger:
    """The base class of loggers, which itself logs nothing."""

    extra: ClassVar[str | None] = None  # a package that must be installed, named like its extra
    folder: ClassVar[str | None] = None  # where it writes, inside the run's directory
    # Set this if the logger cannot retract a log entry. It then gets an entry only once a checkpoint holds it. It gets
    # all of them again whenever it is opened, so it must skip those that it already has.
    append_only: ClassVar[bool] = False

    is_followed = False  # whether someone may be watching an append-only logger, so that checkpoints should come soon

    def __init__(self, run: RunInfo) -> None:
        self.run = run

    def log(self, row: dict[str, Any]) -> None:
        """Record one log entry: metrics by name, and their `step`."""

    def log_media(self, item: Media, step: int) -> None:
        """Record a histogram, an image or, with `eval.video_every`, a video."""

    @classmethod
    def abandon(cls) -> None:
        """Free whatever a failed or hung instance holds that would block this process or another instance."""

    def close(self, summary: dict[str, Any]) -> None:
        """Finish logging, once this process is done with the run."""
