"""Weights & Biases."""

import hashlib
import logging
import netrc
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlparse

from longrein.core.outbox import Histogram, Image
from longrein.loggers.base import Logger, RunInfo

log = logging.getLogger(__name__)

_LONGEST_LABEL = 120


class Wandb(Logger):
    """Online where a login exists and the server answers, else offline. A resume continues the same run."""

    folder = "wandb"

    def __init__(
        self,
        run: RunInfo,
        *,
        project: str = "longrein",
        entity: str | None = None,
        group: str | None = None,
        name: str | None = None,
        tags: Sequence[str] = (),
        mode: Literal["auto", "online", "offline"] = "auto",
    ) -> None:
        import wandb

        super().__init__(run)

        def start(how: Any) -> Any:
            return wandb.init(
                project=project,
                entity=entity,
                group=_short(group or run.group),
                name=_short(name or run.name),
                tags=[tag[:64] for tag in tags],
                id=run.id,
                dir=run.directory,
                config=run.config,
                mode=how,
                resume="allow" if how == "online" else None,
                reinit="create_new",
                allow_val_change=True,
                settings=wandb.Settings(silent=True, console="off", init_timeout=30),
            )

        how = os.environ.get("WANDB_MODE", "online") if mode == "auto" else mode
        reason = "" if _logged_in() else " (not logged in)"
        if how == "online" and not reason:
            try:
                self._run = start("online")
                log.info(f"wandb: {self._run.url}")
            except wandb.Error as error:
                reason = f" ({str(error).splitlines()[0]})"
        if how != "online" or reason:
            self._run = start("offline" if how == "online" else how)
            folders = shlex.quote(str(run.directory / "wandb")) + "/offline-run-*"
            log.info(f"wandb is offline{reason}. To upload later: wandb sync {folders}")
        # With an axis of our own, wandb keeps rows whose step goes back after a resume.
        self._run.define_metric("step", hidden=True)
        self._run.define_metric("*", step_metric="step")
        self._sent = self._run.summary.get("step", 0) if self._run.resumed else 0

    def log(self, row: dict[str, Any]) -> None:
        if row["step"] > self._sent:
            self._run.log(row)

    def log_media(self, item: Histogram | Image, step: int) -> None:
        import wandb

        if step > self._sent:
            shown = wandb.Image(item.pixels) if isinstance(item, Image) else wandb.Histogram(np_histogram=item[1:])
            self._run.log({"step": step, item.name: shown})

    def log_video(self, path: Path, step: int) -> None:
        import wandb

        kind: Any = path.suffix[1:].lower()
        self._run.log({"step": step, "eval/video": wandb.Video(str(path), format=kind)})

    def close(self, summary: dict[str, Any]) -> None:
        self._run.summary.update(summary)
        self._run.finish(exit_code=int(summary["status"] != "finished"))


def _logged_in() -> bool:
    """Asking wandb itself could prompt for a key, or go to the network."""
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    import wandb

    try:
        host = urlparse(wandb.setup().settings.base_url).netloc
        return netrc.netrc(os.environ.get("NETRC")).authenticators(host) is not None
    except (OSError, netrc.NetrcParseError):
        return False


def _short(label: str) -> str:
    """wandb limits their length. Labels that differ must still differ."""
    if len(label) <= _LONGEST_LABEL:
        return label
    return f"{label[: _LONGEST_LABEL - 9]} {hashlib.sha256(label.encode()).hexdigest()[:8]}"
