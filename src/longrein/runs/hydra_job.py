"""What Hydra does around a job, in whichever process works on the run."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import yaml
from hydra.core.utils import JobReturn, JobStatus, configure_log, env_override
from omegaconf import DictConfig, OmegaConf

from longrein.config import hydra_settings
from longrein.store import files
from longrein.store.directory import RunDirectory


def run(
    directory: RunDirectory, config: dict[str, Any], hydra: dict[str, Any] | None, task: Callable[[], dict[str, Any]]
) -> dict[str, Any]:
    """`hydra` is from `hydra_settings.of_a_job`."""
    if hydra is None:
        return task()
    hydra = hydra | {"runtime": hydra["runtime"] | {"output_dir": str(directory.path)}}
    whole = OmegaConf.create(config | {"hydra": hydra})
    if hydra["output_subdir"] is not None and not directory.has_begun():
        files.make_folder(folder := directory.path / hydra["output_subdir"])
        for name, content in {
            "config": config,
            "hydra": {"hydra": hydra},
            "overrides": hydra["overrides"]["task"],
        }.items():
            files.write_text(folder / f"{name}.yaml", yaml.safe_dump(content, sort_keys=False, allow_unicode=True))
    with (
        hydra_settings.published(whole),
        env_override(hydra["job"]["env_set"]),
        contextlib.chdir(directory.path) if hydra["job"]["chdir"] else contextlib.nullcontext(),
        _logging(whole.hydra),
    ):
        callbacks = hydra_settings.callbacks(whole)
        result = JobReturn(hydra["overrides"]["task"], OmegaConf.create(config), OmegaConf.masked_copy(whole, "hydra"))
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
    """For the loggers of the user's own code, unless a caller has set logging up. Ours stay as they are."""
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
