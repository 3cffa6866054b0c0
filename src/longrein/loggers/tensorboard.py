"""The TensorBoard logger."""

from typing import Any

import yaml

from longrein.core.outbox import Histogram, Image
from longrein.loggers.base import Logger, RunInfo


class TensorBoard(Logger):
    """Writes TensorBoard's event files into the run's directory."""

    extra = folder = "tensorboard"

    def __init__(self, run: RunInfo) -> None:
        from torch.utils.tensorboard import SummaryWriter

        super().__init__(run)
        # Purging hides the entries that a killed process wrote after its last checkpoint.
        self._writer = SummaryWriter(str(run.directory / "tensorboard"), purge_step=run.step + 1, flush_secs=10)
        indented = "".join(f"    {line}\n" for line in yaml.safe_dump(run.config, sort_keys=False).splitlines())
        self._writer.add_text("config", indented, run.step)

    def log(self, row: dict[str, Any]) -> None:
        step = row.pop("step")
        for name, value in row.items():
            if value is not None:
                self._writer.add_scalar(name, value, step)

    def log_media(self, item: Histogram | Image, step: int) -> None:
        if isinstance(item, Image):
            self._writer.add_image(item.name, item.pixels, step, dataformats="HWC")
            return
        _, counts, edges = item
        centres = (edges[:-1] + edges[1:]) / 2
        sums = (counts.sum(), counts @ centres, counts @ centres**2)
        self._writer.add_histogram_raw(item.name, edges[0], edges[-1], *sums, edges[1:].tolist(), counts.tolist(), step)

    def close(self, summary: dict[str, Any]) -> None:
        self._writer.close()
