"""The Weights & Biases logger."""

import hashlib
import io
import json
import logging
import os
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

from longrein.core.outbox import Image, Media, Video
from longrein.loggers import wandb_client as client
from longrein.loggers.base import Logger, RunInfo
from longrein.loggers.wandb_client import Receipt, Receipts
from longrein.store import files

log = logging.getLogger(__name__)

_LONGEST_LABEL = 120


class Wandb(Logger):
    """Logs to wandb: online if the user is logged in and the server answers, and otherwise offline.

    A resume continues the same wandb run. A label such as the project comes from its config key, else from the run's
    first process, else from wandb's settings and variables.

    Args:
        project: The project on wandb. With null, wandb's own settings and variables apply, and otherwise it is
            `longrein`.
        entity: The user or team. With null, wandb's own settings and variables apply.
        group: The group. With null, the seeds of one config share one.
        name: The run's name. With null, it is made of the overrides that vary in its sweep.
        tags: The run's tags.
        mode: `auto` logs online if you are logged in and the server answers, and otherwise offline.
        notes: A description of the run.
        job_type: The run's job type.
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
        self._folder, settings = run.directory / "wandb", client.settings()
        keys = {"project": project, "entity": entity, "group": group, "name": name, "tags": tags}
        self._labels = self._chosen_labels(settings, keys | {"notes": notes, "job_type": job_type})
        client.require_valid_labels(_shortened(self._labels))
        self._keep_labels()
        self._root = Path(os.environ.get("WANDB_DIR") or run.directory)
        self._receipts = Receipts(self._folder / "receipts.jsonl")
        self._sent, self._sent_media, self.offline_because = -1, set[tuple[int, str]](), ""
        self._run: Any
        how = settings.mode if mode == "auto" else mode
        self._is_online = how not in ("offline", "dryrun", "disabled")
        if self._is_online:
            try:
                self._start_online()
                log.info(f"wandb: {self._run.url}")
            except client.UnavailableError as error:
                how, self._is_online, self.offline_because = "offline", False, f" ({error})"
        if how == "disabled":
            self._run = client.start(_shortened(self._labels), self._root, run.config, mode=how)
        elif not self._is_online:
            self._start_offline()
            log.info(f"wandb is offline{self.offline_because}. To upload later: {self._upload}")
        self.is_followed = self._is_online
        self._run.define_metric("step", hidden=True)
        self._run.define_metric("*", step_metric="step")

    def log(self, row: dict[str, Any]) -> None:
        if row["step"] > self._sent:
            self._sent = row["step"]
            self._send(row)

    def log_media(self, item: Media, step: int) -> None:
        import wandb

        if step > self._sent and (step, item.name) not in self._sent_media:
            if isinstance(item, Video):
                media: Any = wandb.Video(io.BytesIO(item.content), format="mp4")
            else:
                media = wandb.Image(item.pixels) if isinstance(item, Image) else wandb.Histogram(np_histogram=item[1:])
            self._send({"step": step, item.name: media}, item.name)

    def log_video(self, path: Path, step: int) -> None:
        """Queue a video, which `close` sends. A copy stays in the run's directory until it has reached the server."""
        video = self._folder / "videos" / f"{step}{path.suffix.lower()}"
        files.make_folder(video.parent)
        self._note_written("videos", {*self._written("videos"), video})
        with files.atomic(video) as file:
            file.write(path.read_bytes())

    def close(self, summary: dict[str, Any]) -> None:
        import wandb

        videos: list[Any] = self._written("videos")
        for video in videos:
            self._send({"step": int(video.stem), "eval/video": wandb.Video(str(video), format=video.suffix[1:])})
        if self._is_online:  # This accounts for the entries that the user's own code has logged after ours.
            self._receipts.add(Receipt(self._run.step - 1, self._sent))
        self._run.summary.update(summary)
        if summary["status"] == "interrupted":
            self._run.mark_preempting()
        try:
            self._run.finish(exit_code=int(summary["status"] != "finished"))
        except TimeoutError as error:
            raise TimeoutError(f"the server has not taken every log entry; to send the rest: {self._upload}") from error
        if self._is_online and videos:
            for video in videos:
                video.unlink()
            self._note_written("videos", [])

    @classmethod
    def abandon(cls) -> None:
        client.abandon()

    @property
    def _upload(self) -> str:
        return shlex.join(["longrein", "upload", str(self.run.directory)])

    def _send(self, entry: dict[str, Any], media: str | None = None) -> None:
        if self._is_online:
            self._receipts.add(Receipt(self._run.step, entry["step"] if media else self._sent, media))
        self._run.log(entry)

    def _start_online(self) -> None:
        """Resume the run on wandb, or begin a new one if that was deleted, and find out which entries it has."""
        labels, known = _shortened(self._labels), self._receipts.page
        if known and known.endswith(f"/{labels['project']}/{labels['id']}") and client.is_gone(known):
            labels["id"] = _next_id(labels["id"])
        try:
            self._run = client.start_online(labels, self._root, self.run.config)
        except client.DeletedError:
            labels["id"] = _next_id(labels["id"])
            self._run = client.start_online(labels, self._root, self.run.config)
        if labels["id"] != self._labels["id"]:
            log.info(f"wandb: the run {self._labels['id']} was deleted there, so it goes on as {labels['id']}.")
            self._labels["id"] = labels["id"]
            self._keep_labels()
        page = self._run.path
        entries = client.entries_on(page) if self._run.resumed else 0
        arrived = self._receipts.arrived(page, entries) or [Receipt(entries - 1, client.last_step_on(page, entries))]
        self._receipts.begin(page, arrived)
        self._sent = max(receipt.step for receipt in arrived if receipt.media is None)
        self._sent_media = {(receipt.step, receipt.media) for receipt in arrived if receipt.media}

    def _start_offline(self) -> None:
        """Start an offline run, which gets every entry. The previous one is moved, or `wandb sync` would mix them."""
        for old in self._written("offline"):
            files.make_folder(aside := old.parent / "replaced")
            with files.writing(aside):
                old.rename(aside / f"{len(list(aside.iterdir()))}-{old.name}")
        self._run = client.start(_shortened(self._labels), self._root, self.run.config, mode="offline")
        self._note_written("offline", [Path(self._run.settings.sync_dir)])

    def _written(self, kind: str) -> list[Path]:
        """Return the videos or the offline folders that this logger wrote. It moves and deletes no others."""
        file = self._folder / f"written_{kind}.json"
        paths = [self._folder / name for name in json.loads(file.read_bytes())] if file.exists() else []
        return [path for path in paths if path.exists()]

    def _note_written(self, kind: str, paths: Iterable[Path]) -> None:
        """Record the paths that this logger wrote. Those in its folder are stored as relative, since a run may move."""
        folder = self._folder.resolve()
        names = [path.relative_to(folder) if path.is_relative_to(folder) else path for path in map(Path.resolve, paths)]
        files.write_text(folder / f"written_{kind}.json", json.dumps(sorted(map(str, names))))

    def _chosen_labels(self, settings: Any, keys: dict[str, Any]) -> dict[str, Any]:
        file = self._folder / "labels.json"
        ours = {"id": self.run.id, "project": "longrein", "group": self.run.group, "name": self.run.name}
        theirs = {label: getattr(settings, setting) for label, setting in client.SETTING_OF_LABEL.items()}
        kept = json.loads(file.read_bytes()) if file.exists() else {}
        return {name: value for source in (ours, theirs, kept, keys) for name, value in source.items() if value}

    def _keep_labels(self) -> None:
        """Save the labels, since a requeued job or an upload may lack the variables that they came from."""
        files.make_folder(self._folder)
        files.write_text(self._folder / "labels.json", files.to_json(self._labels, indent=2))


def _next_id(deleted: str) -> str:
    """Return the id that replaces a deleted one. It is deterministic, so a killed process leaves no stray page."""
    return hashlib.sha256(deleted.encode()).hexdigest()[:12]


def _shortened(labels: dict[str, Any]) -> dict[str, Any]:
    tags = [tag[:64] for tag in labels.get("tags", ()) if tag]
    return labels | {"group": _short(labels["group"]), "name": _short(labels["name"]), "tags": tags}


def _short(label: str) -> str:
    """Shorten a label to fit wandb's limit, ending it with a hash so that different labels stay different."""
    if len(label) <= _LONGEST_LABEL:
        return label
    return f"{label[: _LONGEST_LABEL - 9]} {hashlib.sha256(label.encode()).hexdigest()[:8]}"
