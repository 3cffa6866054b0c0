"""The interface of a logger."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from longrein.core.outbox import Histogram, Image


@dataclass(frozen=True)
class RunInfo:
    directory: Path
    config: dict[str, Any]
    id: str  # the same after every resume
    name: str
    group: str  # shared by the seeds of one config
    step: int  # where this process takes the run up


class Logger:
    """This one logs nothing."""

    extra: ClassVar[str | None] = None  # a package that must be installed, named like its extra
    folder: ClassVar[str | None] = None  # where it writes, inside the run's directory
    # For a logger that cannot take a row back. It gets each row once a checkpoint holds it, and all of them again
    # whenever it is opened, so it must skip those that it has.
    append_only: ClassVar[bool] = False

    def __init__(self, run: RunInfo) -> None:
        self.run = run

    def log(self, row: dict[str, Any]) -> None:
        """One row of metrics."""

    def log_media(self, item: Histogram | Image, step: int) -> None:
        """A histogram or an image."""

    @classmethod
    def abandon(cls) -> None:
        """An instance has failed or hangs. Free whatever would hold up this process, or another instance."""

    def close(self, summary: dict[str, Any]) -> None:
        """The process is done with the run."""
