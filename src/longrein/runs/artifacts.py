"""The files that a run writes besides its metrics: policy snapshots, histograms, images and videos."""

import io
import json
import re
from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import Any

import numpy as np

from longrein.core.outbox import Histogram, Image, Media, Video
from longrein.core.settings import Config
from longrein.store import files, tensor_files
from longrein.store.directory import RunDirectory


class Artifacts:
    """Writes snapshots and media, each named after its step.

    Files from after `step`, where this process begins, are deleted, because they will be written again.
    """

    def __init__(self, directory: RunDirectory, snapshot_every: int, step: int) -> None:
        self._ledger, self.every, self._step = directory.ledger(), snapshot_every, step
        self._ledger.remove([name for name in self._ledger.names() if _step_of(name) > step])

    def snapshot(self, step: int, policy: Callable[[], dict[str, Any]]) -> None:
        """Save the policy at each multiple of `every`. The file is named for the multiple even if `step` is past it."""
        if self.every and step // self.every > self._step // self.every:
            self._ledger.write({f"snapshots/{step // self.every * self.every}.pt": tensor_files.to_bytes(policy())})
        self._step = step

    def keep(self, item: Media, step: int) -> None:
        stem = "/".join(["media", *(re.sub(r"[^\w-]", "_", part) for part in item.name.split("/") if part), str(step)])
        if isinstance(item, Histogram):
            text = files.to_json({"counts": item.counts.tolist(), "edges": item.edges.tolist()})
            self._ledger.write({f"{stem}.json": text.encode()})
            return
        if isinstance(item, Video):
            self._ledger.write({f"{stem}.mp4": item.content})
            return
        from matplotlib.image import imsave  # Importing it takes a third of a second.

        imsave(file := io.BytesIO(), item.pixels, format="png")
        self._ledger.write({f"{stem}.png": file.getvalue()})


def require_room(directory: RunDirectory, config: Config) -> None:
    """Raise if a snapshot that the run is going to take would replace a file of the user's."""
    if every := config["checkpoint"]["snapshot_every"]:
        names = [f"snapshots/{path.name}" for path in directory.path.glob("snapshots/*.pt")]
        due = [name for name in names if _step_of(name) > 0 and not _step_of(name) % every]
        directory.ledger().require_free(due, "Move it away, or choose another directory.")


def media(directory: RunDirectory, after: int, up_to: float) -> Iterator[tuple[int, Any]]:
    """Yield the media that were saved between two steps, in step order."""
    names = [name for name in directory.ledger().names() if name.startswith("media/")]
    for step, name in sorted((_step_of(name), name) for name in names if after < _step_of(name) <= up_to):
        path, title = directory.path / name, PurePath(name).parent.relative_to("media").as_posix()
        if path.suffix == ".json":
            saved = json.loads(path.read_bytes())
            yield step, Histogram(title, np.array(saved["counts"]), np.array(saved["edges"]))
        elif path.suffix == ".mp4":
            yield step, Video(title, path.read_bytes())
        else:
            from matplotlib.image import imread

            yield step, Image.of(title, imread(path))


def _step_of(name: str) -> int:
    stem = PurePath(name).stem
    return int(stem) if stem.isdecimal() else -1
