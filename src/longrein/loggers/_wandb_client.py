"""Starting runs with wandb's client, whose service is a process that may die, and whose server may not answer."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

# Each gives way to its variable.
_SETTINGS = {"silent": True, "console": "off", "init_timeout": 30, "finish_timeout": 240}


class UnavailableError(Exception):
    """The run cannot be online. The message says why."""


def settings() -> Any:
    """From wandb's variables and settings files."""
    import wandb

    return wandb.setup().settings


def start(labels: dict[str, Any], root: Path, config: dict[str, Any], **how: Any) -> Any:
    """It becomes the run that `wandb.log` writes to, unless the caller's own script has one."""
    import wandb

    ours: dict[str, Any] = {
        name: value for name, value in _SETTINGS.items() if f"WANDB_{name.upper()}" not in os.environ
    }
    return wandb.init(
        **labels,
        **how,
        dir=root,
        config=config,
        reinit="create_new" if wandb.run and not wandb.run.disabled else "finish_previous",
        allow_val_change=True,
        settings=wandb.Settings(**ours, finish_timeout_raises=True),
    )


def start_online(labels: dict[str, Any], root: Path, config: dict[str, Any]) -> tuple[Any, int]:
    """The run, and the step of the last row that the server has of it."""
    import wandb

    require_login()
    try:
        seconds = int(float(os.environ.get("WANDB_INIT_TIMEOUT", _SETTINGS["init_timeout"])))  # type: ignore[arg-type]
        run = start(labels, root, config, mode="online", resume="allow")
        if not run.resumed:
            return run, -1
        rows = wandb.Api(timeout=seconds).run(run.path).scan_history(keys=["step", "updates"], use_cache=False)
        return run, max((int(row["step"]) for row in rows if row.get("updates") is not None), default=-1)
    except (wandb.Error, OSError) as error:
        abandon()  # The service would go on waiting, and keep the run's id in use.
        raise UnavailableError(str(error).splitlines()[0].rstrip(".")) from error


def require_login() -> None:
    """Asking `wandb.login` could prompt for a key, or go to the network."""
    from wandb.sdk.lib.wbauth import read_netrc_auth

    own = settings()
    if not (own.api_key or own.identity_token_file or read_netrc_auth(host=own.base_url)):
        raise UnavailableError("not logged in")


def abandon() -> None:
    """End this process's service without waiting for it. The next run starts a new one."""
    if (wandb := sys.modules.get("wandb")) is None:
        return
    import psutil

    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if child.name() == "wandb-core":
                child.kill()
    with suppress(Exception, SystemExit):
        wandb.teardown()
    wandb.sdk.lib.module.unset_globals()
    wandb.init(mode="disabled")  # A `wandb.log` of the user's must not end the run.
