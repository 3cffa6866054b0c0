"""Hydra's setup around a job: config copies, environment variables, working directory, logging and callbacks."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import yaml
from hydra.core.utils import JobReturn, JobStatus, configure_log, env_override
from omegaconf import DictConfig, OmegaConf

from longrein.config import hydra_settings
from longrein.config.overrides import literal
from longrein.core.settings import Config
from longrein.store import secrets
from longrein.store.directory import RunDirectory
from longrein.store.ledger import Ledger

_COPIES = ("config.yaml", "hydra.yaml", "overrides.yaml")
_ELSEWHERE = "Choose another directory, or set hydra.output_subdir=null."


def require_room(directory: RunDirectory, hydra: dict[str, Any] | None) -> None:
    """Raise if the copies of the config would replace those of another Hydra app."""
    if hydra and hydra["output_subdir"] is not None:
        Ledger(directory.path / hydra["output_subdir"]).require_free(_COPIES, _ELSEWHERE)


def run(
    directory: RunDirectory, config: Config, hydra: dict[str, Any] | None, task: Callable[[], dict[str, Any]]
) -> dict[str, Any]:
    """Run `task` as a Hydra job, with the settings in `hydra`, which come from `hydra_settings.of_a_job`."""
    if hydra is None:
        return task()
    paths = {"cwd": literal(hydra["runtime"]["cwd"]), "output_dir": literal(str(directory.path))}
    hydra = hydra | {"runtime": hydra["runtime"] | paths}
    whole = OmegaConf.create(config | {"hydra": hydra})
    if hydra["output_subdir"] is not None and not directory.has_begun():
        parts = {"config": config, "hydra": {"hydra": hydra}, "overrides": hydra["overrides"]["task"]}
        texts = {
            f"{name}.yaml": yaml.safe_dump(part, sort_keys=False, allow_unicode=True) for name, part in parts.items()
        }
        folder, is_older = directory.path / hydra["output_subdir"], directory.record()["format_version"] < 3
        Ledger(folder, [name for name in _COPIES if is_older and (folder / name).is_file()]).write(
            {name: text.encode() for name, text in texts.items()}, _ELSEWHERE
        )
    with (
        hydra_settings.published(whole),
        env_override(secrets.reveal(hydra["job"]["env_set"])),
        contextlib.chdir(directory.path) if hydra["job"]["chdir"] else contextlib.nullcontext(),
        _logging(whole.hydra),
    ):
        callbacks = hydra_settings.callbacks(whole)
        hydra_config = OmegaConf.masked_copy(whole, "hydra")
        result = JobReturn(hydra["overrides"]["task"], OmegaConf.create({**config}), hydra_config)
        result.working_dir, result.task_name = str(Path.cwd()), hydra["job"]["name"]
        callbacks.on_job_start(config=whole, task_function=lambda _: task())
        try:
            result.return_value = summary = task()
            result.status = JobStatus.COMPLETED
            return summary
        except Exception as error:
            result.return_value, result.status = error, JobStatus.FAILED
            raise
        finally:
            callbacks.on_job_end(config=whole, job_return=result)


@contextlib.contextmanager
def _logging(hydra: DictConfig) -> Iterator[None]:
    """Apply `hydra.job_logging` for the user's code, unless a caller has set up logging. Our loggers are unchanged."""
    root = logging.getLogger()
    if root.handlers:
        yield
        return
    level = root.level
    try:
        settings: Any = OmegaConf.merge(hydra.job_logging, {"disable_existing_loggers": False})
        configure_log(settings, hydra.verbose)
        yield
    finally:
        for handler in list(root.handlers):
            root.removeHandler(handler)
            handler.close()
        root.setLevel(level)
