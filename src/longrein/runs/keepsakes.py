"""What a run keeps along the way besides its metrics: snapshots of its policy, histograms and images."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, cast

import numpy as np

from longrein.core.outbox import Histogram, Image
from longrein.store import files, tensor_files
from longrein.store.directory import RunDirectory


class Keepsakes:
    """Each file is named after its step. Those from after `step`, where this process begins, will be made again."""

    def __init__(self, directory: RunDirectory, snapshot_every: int, step: int) -> None:
        self._directory, self.every, self._step = directory, snapshot_every, step
        for path in [*directory.snapshots().values(), *directory.media_folder.rglob("*.*")]:
            if path.stem.isdigit() and int(path.stem) > step:
                with files.writing(path):
                    path.unlink()

    def snapshot(self, step: int, policy: Callable[[], dict[str, Any]]) -> None:
        """With several envs a run may pass a multiple without stopping on it. The file is named for the multiple."""
        if self.every and step // self.every > self._step // self.every:
            path = self._directory.snapshot_folder / f"{step // self.every * self.every}.pt"
            files.make_folder(path.parent)
            tensor_files.save(path, policy())
        self._step = step

    def keep(self, item: Histogram | Image, step: int) -> None:
        folder = self._directory.media_folder.joinpath(*(re.sub(r"[^\w-]", "_", part) for part in item.name.split("/")))
        files.make_folder(folder)
        if isinstance(item, Histogram):
            files.write_text(
                folder / f"{step}.json", files.to_json({"counts": item.counts.tolist(), "edges": item.edges.tolist()})
            )
            return
        from matplotlib.image import imsave  # Importing it takes a third of a second.

        with files.atomic(folder / f"{step}.png") as file:
            imsave(cast(BinaryIO, file), item.pixels, format="png")


def media(directory: RunDirectory, after: int, up_to: float) -> Iterator[tuple[int, Any]]:
    """The histograms and images that were kept between two steps, in their order."""
    paths = [path for path in directory.media_folder.rglob("*.*") if path.stem.isdigit()]
    for step, path in sorted((int(path.stem), path) for path in paths if after < int(path.stem) <= up_to):
        name = path.parent.relative_to(directory.media_folder).as_posix()
        if path.suffix == ".json":
            saved = json.loads(path.read_bytes())
            yield step, Histogram(name, np.array(saved["counts"]), np.array(saved["edges"]))
        else:
            from matplotlib.image import imread

            yield step, Image.of(name, imread(path))
