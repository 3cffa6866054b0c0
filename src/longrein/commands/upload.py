"""`longrein upload`: send wandb what it lacks of the runs under a directory."""

from argparse import Namespace
from typing import Any

from longrein.config.compose import apply_overrides
from longrein.config.overrides import key_of
from longrein.errors import ConfigError
from longrein.runs import console
from longrein.runs.uploading import upload
from longrein.status import survey
from longrein.store.directory import RunDirectory


def main(options: Namespace) -> None:
    for key in map(key_of, options.overrides):
        if not key.startswith("logger.") or key == "logger.mode":
            raise ConfigError(f"{key} cannot be set for an upload. It takes keys such as logger.project.")
    changes: dict[str, Any] = {"logger": {"mode": "online"}}
    apply_overrides(changes, options.overrides)
    statuses = survey.survey(survey.find(options.directory))
    ready = [each for each in statuses if not each.is_active and each.directory.policy_file.exists()]
    with console.notices():
        for each in ready:
            upload(RunDirectory.open(each.directory.path), changes["logger"])
    print(f"Uploaded {len(ready)} of {len(statuses)} runs.")
    if len(ready) < len(statuses):
        print("The others are running or have not begun. Repeat this command later.")
