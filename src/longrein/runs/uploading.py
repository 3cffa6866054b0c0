"""Bringing a run's page on wandb up to date with its directory."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from longrein.assembly import schema
from longrein.assembly.components import instantiate
from longrein.assembly.problems import Refusal
from longrein.errors import LongreinError
from longrein.loggers import Wandb
from longrein.runs.metrics_writer import feed, run_info
from longrein.store import migrations, tensor_files
from longrein.store.directory import RunDirectory
from longrein.store.user_code import locate


def wandb_section(config: Mapping[str, Any]) -> dict[str, Any] | None:
    sections = migrations.loggers(config).values()
    return next((section for section in sections if issubclass(locate(section["_target_"]), Wandb)), None)


def upload(directory: RunDirectory, changes: dict[str, Any], video: tuple[Path, int] | None = None) -> None:
    """Send a run to wandb, with `changes` to the logger's options. If they set `mode=online`, raise when offline."""
    with directory.locked():
        config, summary = directory.config(), directory.summary()
        section = (wandb_section(config) or {"_target_": "longrein.loggers.Wandb"}) | changes
        target = section.pop("_target_")
        options, problems = schema.validate(locate(target), section, "logger.", "logger=wandb")
        if problems:
            raise Refusal(problems)
        saved = None if directory.is_finished() else tensor_files.load_policy(directory.policy_file)["step"]
        try:
            logger = instantiate({"_target_": target, **options}, run_info(directory, config, summary["steps"]))
            feed(logger, directory, -1, saved)
            if video:
                logger.log_video(*video)
            logger.close(summary | {"status": "interrupted"} if summary["status"] == "running" else summary)
        except Exception as error:
            Wandb.abandon()
            if isinstance(error, LongreinError):
                raise
            raise LongreinError(f"wandb failed on {directory.path} ({type(error).__name__}: {error}).") from error
        if logger.offline_because and changes.get("mode") == "online":
            raise LongreinError(
                f"wandb cannot be reached{logger.offline_because}. If it refused the run, check `wandb login`, "
                "logger.entity and logger.project. Otherwise try again later."
            )
