"""The `hydra` section of a composed config: a job's settings, its callbacks, and the keys that are not supported."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobReturn, JobStatus
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf

from longrein.config import passwords
from longrein.config.hydra_internals import Callbacks
from longrein.config.overrides import key_of, literal
from longrein.errors import ConfigError
from longrein.store import secrets

_INSTEAD = {
    "hydra.help": "`longrein train --help` has a text of its own, and `--cfg` shows the config",
    "hydra.hydra_help": "it is for `--hydra-help` alone",
    "hydra.hydra_logging": "Hydra itself logs nothing here. For your own loggers, use hydra.job_logging",
    "hydra.sweeper.max_batch_size": "write launcher.parallelism instead",
}


@contextmanager
def published(composed: DictConfig) -> Iterator[None]:
    """Make `${hydra:...}` and `HydraConfig.get()` read this config within the block."""
    holder: Any = HydraConfig.instance()
    before, holder.cfg = holder.cfg, composed if "hydra" in composed else holder.cfg
    try:
        yield
    finally:
        holder.cfg = before


def typed(composed: DictConfig, kind: str = "task") -> Any:
    """Return the `task` or the `hydra` overrides, with their interpolations left as text."""
    return OmegaConf.to_container(composed.hydra.overrides[kind]) if "hydra" in composed else []


def require_effect(composed: DictConfig) -> None:
    """Raise if one of Hydra's keys is set that has no effect in Longrein."""
    keys = [key_of(item).replace("/", ".") for item in typed(composed, "hydra")]
    if composed.hydra.sweeper.get("max_batch_size"):
        keys.append("hydra.sweeper.max_batch_size")
    for key, advice in _INSTEAD.items():
        if any(f"{each}.".startswith(f"{key}.") for each in keys):
            raise ConfigError(f"{key} has no effect: {advice}.")


def place(composed: DictConfig, directory: Path) -> None:
    """Set the job's output directory in Hydra's config."""
    composed.hydra.runtime.output_dir = literal(str(directory))


def of_a_job(composed: DictConfig) -> dict[str, Any]:
    """Return a job's Hydra settings as plain data, which a run stores for the process that will train it.

    `job_logging` stays unresolved, because the log file may move with the run.
    """
    hydra = composed.hydra
    with published(composed):
        job: Any = {name: OmegaConf.to_container(hydra[name], resolve=True) for name in ("job", "callbacks")}
        copied = {name: secrets.reference(name) for name in job["job"]["env_copy"]}
        job = passwords.with_references(job, hydra, str(OmegaConf.to_container(composed)), "hydra")
        job["job"]["env_set"] |= copied  # Hydra has filled in their values.
        job |= {name: OmegaConf.to_container(hydra[name]) for name in ("overrides", "job_logging")}
        job["overrides"]["hydra"] = [*map(secrets.redact, job["overrides"]["hydra"])]
        job["runtime"] = {"cwd": hydra.runtime.cwd, "choices": OmegaConf.to_container(hydra.runtime.choices)}
        verbose = list(hydra.verbose) if OmegaConf.is_list(hydra.verbose) else hydra.verbose
        mode = getattr(hydra.mode, "name", None)
        return job | {"verbose": verbose, "output_subdir": hydra.output_subdir, "mode": mode}


def callbacks(composed: DictConfig) -> Callbacks:
    try:
        with published(composed):
            return Callbacks(composed)
    except HydraException as error:
        raise ConfigError(f"hydra.callbacks cannot be built: {' '.join(str(error).splitlines()[:2])}") from error


@contextmanager
def announced(composed: DictConfig, multirun: bool) -> Iterator[JobReturn]:
    """Call Hydra's start and end callbacks around the block, in the process that starts a run or a sweep."""
    listeners, result = callbacks(composed), JobReturn(status=JobStatus.COMPLETED)
    arguments = {"config": composed, "config_name": composed.hydra.job.config_name}
    with published(composed):
        (listeners.on_multirun_start if multirun else listeners.on_run_start)(**arguments)
        try:
            yield result
        except Exception as error:
            result.return_value, result.status = error, JobStatus.FAILED
            raise
        finally:
            if multirun:
                listeners.on_multirun_end(**arguments)
            else:
                listeners.on_run_end(**arguments, job_return=result)
