"""Starting runs with wandb's client, whose service is a process that may die, and whose server may not answer."""

import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import pydantic

from longrein.errors import ConfigError
from longrein.store import files, secrets

# A WANDB_* variable of the same name overrides each of these.
_SETTINGS = {"silent": True, "console": "off", "init_timeout": 30, "finish_timeout": 240}
SETTING_OF_LABEL = {"id": "run_id", "project": "project", "entity": "entity"}
SETTING_OF_LABEL |= {label: f"run_{label}" for label in ("group", "name", "tags", "notes", "job_type")}
_LAST_ENTRY = """query LastEntry($project: String!, $entity: String!, $name: String!) {
    project(name: $project, entityName: $entity) { run(name: $name) { historyTail } }
}"""


class UnavailableError(Exception):
    """The run cannot be online. The message says why."""


class DeletedError(UnavailableError):
    """The run was deleted on wandb, which never takes its id again."""


def settings() -> Any:
    """Return wandb's settings, from its environment variables and settings files."""
    import wandb

    _require_valid_variables()
    return wandb.setup().settings


def require_valid_labels(labels: dict[str, Any]) -> None:
    import wandb

    for label, value in labels.items():
        with _explaining_rejection(f"the {label} {value!r}", f"Choose another with logger.{label}."):
            wandb.Settings(**{SETTING_OF_LABEL[label]: value})


def _require_valid_variables() -> None:
    """Raise if a WANDB_* variable is invalid. wandb would stop reading there, and may miss others, such as the mode."""
    import wandb

    scratch = wandb.Settings()
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        advice = "Change it or unset it." + (" A team goes in WANDB_ENTITY." if name == "WANDB_PROJECT" else "")
        with _explaining_rejection(f"the variable {name}", advice):
            scratch.update_from_env_vars({name: os.environ[name]})


@contextmanager
def _explaining_rejection(setting: str, advice: str) -> Iterator[None]:
    import wandb

    try:
        yield
    except (wandb.Error, ValueError, TypeError) as error:
        cause = error.errors()[0]["msg"] if isinstance(error, pydantic.ValidationError) else str(error)
        raise ConfigError(f"wandb rejects {setting}: {cause.rstrip('.')}. {advice}") from None


def start(labels: dict[str, Any], root: Path, config: dict[str, Any], **how: Any) -> Any:
    """Start a wandb run. `wandb.log` then writes to it, unless the caller's script already has a run."""
    import wandb

    ours: dict[str, Any] = {
        name: value for name, value in _SETTINGS.items() if f"WANDB_{name.upper()}" not in os.environ
    }
    with _command_line_without_passwords():
        return wandb.init(
            **labels,
            **how,
            dir=root,
            config=config,
            reinit="create_new" if wandb.run and not wandb.run.disabled else "finish_previous",
            allow_val_change=True,
            settings=wandb.Settings(**ours, finish_timeout_raises=True),
        )


@contextmanager
def _command_line_without_passwords() -> Iterator[None]:
    """Redact `sys.argv` within the block. wandb stores it with each run, and no setting leaves out only that."""
    typed, sys.argv = sys.argv, [*map(secrets.redact_argument, sys.argv)]
    try:
        yield
    finally:
        sys.argv = typed


def start_online(labels: dict[str, Any], root: Path, config: dict[str, Any]) -> Any:
    with _asking_the_server():
        run = start(labels, root, config, mode="online", resume="allow")
    run.log({}, commit=False)  # It sends nothing. Before a first call, `run.step` is 0 even for a resumed run.
    return run


def is_gone(page: str) -> bool:
    """Whether a run's page was deleted from the server. Starting the run would show that only after a timeout."""
    import wandb
    from wandb.apis.public.runs import RunNotFoundError

    with _asking_the_server():
        try:
            wandb.Api(timeout=_timeout()).run(page)
        except (wandb.errors.CommError, RunNotFoundError) as error:
            if not isinstance(getattr(error, "exc", error), RunNotFoundError):
                raise
            return True
    return False


def entries_on(page: str) -> int:
    """Return the number of history entries on a run's page, which is its last `_step` plus one.

    A resumed run's `step` is no guide, since it also follows the summary, which may arrive before the entries.
    """
    import wandb

    with _asking_the_server():
        answer = wandb.Api(timeout=_timeout()).run(page)._exec(_LAST_ENTRY)
    tail = json.loads(answer["project"]["run"]["historyTail"] or "[]")
    return json.loads(tail[-1]).get("_step", -1) + 1 if tail else 0


def last_step_on(page: str, entries: int) -> int:
    """Return the step of the last metrics entry on a page, after waiting for its history to show all `entries`."""
    import wandb

    deadline = time.monotonic() + _timeout()
    with _asking_the_server():
        run = wandb.Api(timeout=_timeout()).run(page)
        while not list(run.scan_history(keys=["_step"], min_step=entries - 1, use_cache=False)):
            if time.monotonic() > deadline:
                raise TimeoutError("its history does not show this run's latest entries yet")
            time.sleep(1)
        rows = run.scan_history(keys=["step", "updates"], use_cache=False)
        return max((int(row["step"]) for row in rows if row.get("updates") is not None), default=-1)


def _timeout() -> int:
    """The seconds to wait for the server."""
    return int(float(os.environ.get("WANDB_INIT_TIMEOUT", _SETTINGS["init_timeout"])))  # type: ignore[arg-type]


@contextmanager
def _asking_the_server() -> Iterator[None]:
    import wandb

    require_login()
    try:
        yield
    except (wandb.Error, OSError) as error:
        abandon()  # The service would go on waiting, and keep the run's id in use.
        kind = DeletedError if "created and deleted" in str(error) else UnavailableError
        raise kind(str(error).partition("\n")[0].rstrip(".")) from error


def require_login() -> None:
    """Raise if no wandb credentials are set. This avoids `wandb.login`, which may prompt or use the network."""
    from wandb.sdk.lib.wbauth import read_netrc_auth

    current = settings()
    if not (current.api_key or current.identity_token_file or read_netrc_auth(host=current.base_url)):
        raise UnavailableError("not logged in")


def abandon() -> None:
    """Kill this process's wandb service without waiting for it. The next run starts a new one."""
    if (wandb := sys.modules.get("wandb")) is None:
        return
    import psutil

    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if child.name() == "wandb-core":
                child.kill()
    with suppress(Exception, SystemExit):
        wandb.teardown()
    # A `wandb.log` of the user's must not end the run, even if the settings do not allow a disabled run.
    wandb.sdk.lib.module.unset_globals()
    wandb.sdk.lib.module.set_global(log=lambda *entry, **options: None)
    with suppress(Exception):
        _require_valid_variables()
        wandb.init(mode="disabled")


class Receipt(NamedTuple):
    entry: int  # wandb's own step
    step: int
    media: str | None = None  # an image's or histogram's name. If None, all metrics up to `step` were sent.


class Receipts:
    """A file that records which entries were sent to wandb, so that a resume sends only the missing ones.

    Its first line names the run's page, as `entity/project/id`, and each other line is a `Receipt`.
    """

    def __init__(self, file: Path) -> None:
        self._file = file
        lines = file.read_text().split("\n")[:-1] if file.exists() else []  # A kill may have cut off the last line.
        self.page: str | None = json.loads(lines[0]) if lines else None
        self._receipts = [Receipt(*json.loads(line)) for line in lines[1:]]

    def arrived(self, page: str, entries: int) -> list[Receipt] | None:
        """The receipts for a page that has this many entries, or None if they do not account for all of them."""
        if not entries:
            return [Receipt(-1, -1)]
        if page != self.page or not self._receipts[0].entry < entries <= self._receipts[-1].entry + 1:
            return None
        return [receipt for receipt in self._receipts if receipt.entry < entries]

    def begin(self, page: str, receipts: list[Receipt]) -> None:
        """Rewrite the file with the receipts of the entries that the page has."""
        self.page, self._receipts = page, list(receipts)
        files.write_text(self._file, "".join(json.dumps(line) + "\n" for line in [page, *receipts]))

    def add(self, receipt: Receipt) -> None:
        self._receipts.append(receipt)
        with files.writing(self._file), self._file.open("a") as file:
            file.write(json.dumps(receipt) + "\n")
