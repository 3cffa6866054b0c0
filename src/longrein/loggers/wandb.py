"""Weights & Biases."""

import hashlib
import json
import logging
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from longrein.core.outbox import Histogram, Image
from longrein.loggers import _wandb_client as client
from longrein.loggers.base import Logger, RunInfo
from longrein.store import files

log = logging.getLogger(__name__)

_LONGEST_LABEL = 120


class Wandb(Logger):
    """Online where a login exists and the server answers, else offline. A resume continues the same run.

    A setting comes from its key, else from the run's first process, else from wandb's own settings and variables.
    """

    folder = "wandb"
    append_only = True

    def __init__(
        self,
        run: RunInfo,
        *,
        project: str | None = None,
        entity: str | None = None,
        group: str | None = None,
        name: str | None = None,
        tags: Sequence[str] = (),
        mode: Literal["auto", "online", "offline", "disabled"] = "auto",
        notes: str | None = None,
        job_type: str | None = None,
    ) -> None:
        super().__init__(run)
        self._folder, own = run.directory / "wandb", client.settings()
        keys = {"project": project, "entity": entity, "group": group, "name": name, "tags": tags}
        labels = self._labels(own, keys | {"notes": notes, "job_type": job_type})
        root = Path(os.environ.get("WANDB_DIR") or run.directory)
        how = own.mode if mode == "auto" else mode
        self._sent, self.offline_because = -1, ""
        if how not in ("offline", "dryrun", "disabled"):
            try:
                self._run, self._sent = client.start_online(labels, root, run.config)
                log.info(f"wandb: {self._run.url}")
            except client.UnavailableError as error:
                how, self.offline_because = "offline", f" ({error})"
        self._is_online = how not in ("offline", "dryrun", "disabled")
        if not self._is_online:
            _set_aside(root / "wandb", labels["id"])
            self._run = client.start(labels, root, run.config, mode=how)
            if how != "disabled":
                log.info(f"wandb is offline{self.offline_because}. To upload later: {self._upload}")
        self._run.define_metric("step", hidden=True)
        self._run.define_metric("*", step_metric="step")

    def log(self, row: dict[str, Any]) -> None:
        if row["step"] > self._sent:
            self._run.log(row)

    def log_media(self, item: Histogram | Image, step: int) -> None:
        import wandb

        if step > self._sent:
            shown = wandb.Image(item.pixels) if isinstance(item, Image) else wandb.Histogram(np_histogram=item[1:])
            self._run.log({"step": step, item.name: shown})

    def log_video(self, path: Path, step: int) -> None:
        """It waits in the run's directory until it has reached the server."""
        files.make_folder(self._folder / "videos")
        with files.atomic(self._folder / "videos" / f"{step}{path.suffix.lower()}") as file:
            file.write(path.read_bytes())

    def close(self, summary: dict[str, Any]) -> None:
        import wandb

        videos: list[Any] = sorted(self._folder.glob("videos/[0-9]*"))
        for video in videos:
            self._run.log({"step": int(video.stem), "eval/video": wandb.Video(str(video), format=video.suffix[1:])})
        self._run.summary.update(summary)
        if summary["status"] == "interrupted":
            self._run.mark_preempting()
        try:
            self._run.finish(exit_code=int(summary["status"] != "finished"))
        except TimeoutError as error:
            raise TimeoutError(f"the server has not taken every row; to send the rest: {self._upload}") from error
        for video in videos if self._is_online else ():
            video.unlink()

    @classmethod
    def abandon(cls) -> None:
        client.abandon()

    @property
    def _upload(self) -> str:
        return shlex.join(["longrein", "upload", str(self.run.directory)])

    def _labels(self, own: Any, keys: dict[str, Any]) -> dict[str, Any]:
        """They are kept, since a requeued job or an upload may lack the variables that gave them."""
        file = self._folder / "labels.json"
        ours = {"id": self.run.id, "project": "longrein", "group": self.run.group, "name": self.run.name}
        theirs = {"id": own.run_id, "project": own.project, "entity": own.entity}
        theirs |= {name: getattr(own, f"run_{name}") for name in ("group", "name", "tags", "notes", "job_type")}
        kept = json.loads(file.read_bytes()) if file.exists() else {}
        labels = {name: value for source in (ours, theirs, kept, keys) for name, value in source.items() if value}
        files.make_folder(self._folder)
        files.write_text(file, files.to_json(labels, indent=2))
        tags = [tag[:64] for tag in labels.get("tags", ())]
        return labels | {"group": _short(labels["group"]), "name": _short(labels["name"]), "tags": tags}


def _set_aside(folder: Path, id: str) -> None:
    """On `wandb sync`, offline folders of one run would overwrite each other. The new one gets every row."""
    for old in folder.glob(f"offline-run-*-{id}*"):
        files.make_folder(aside := folder / "replaced")
        old.rename(aside / f"{len(list(aside.iterdir()))}-{old.name}")


def _short(label: str) -> str:
    """wandb limits their length. Labels that differ must still differ."""
    if len(label) <= _LONGEST_LABEL:
        return label
    return f"{label[: _LONGEST_LABEL - 9]} {hashlib.sha256(label.encode()).hexdigest()[:8]}"
