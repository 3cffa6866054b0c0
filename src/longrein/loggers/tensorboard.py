"""The TensorBoard logger."""

import io
import itertools
from typing import Any

import yaml

from longrein.core.outbox import Image, Media, Video
from longrein.loggers.base import Logger, RunInfo

_MOST_FRAMES = 300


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

    def log_media(self, item: Media, step: int) -> None:
        if isinstance(item, Image):
            self._writer.add_image(item.name, item.pixels, step, dataformats="HWC")
            return
        if isinstance(item, Video):
            self._add_video(item, step)
            return
        _, counts, edges = item
        centres = (edges[:-1] + edges[1:]) / 2
        sums = (counts.sum(), counts @ centres, counts @ centres**2)
        self._writer.add_histogram_raw(item.name, edges[0], edges[-1], *sums, edges[1:].tolist(), counts.tolist(), step)

    def _add_video(self, video: Video, step: int) -> None:
        """TensorBoard shows a video as a GIF, which gets its first frames."""
        import imageio.v2 as imageio
        from tensorboard.compat.proto.summary_pb2 import Summary

        with imageio.get_reader(video.content, format="mp4") as reader:
            frames: Any = list(itertools.islice(reader.iter_data(), _MOST_FRAMES))
            duration = max(1000 / reader.get_meta_data()["fps"], 20)
        imageio.mimwrite(gif := io.BytesIO(), frames, format=".gif", duration=duration, loop=0)
        image = Summary.Image(height=frames[0].shape[0], width=frames[0].shape[1], encoded_image_string=gif.getvalue())
        self._writer._get_file_writer().add_summary(Summary(value=[Summary.Value(tag=video.name, image=image)]), step)

    def close(self, summary: dict[str, Any]) -> None:
        self._writer.close()
