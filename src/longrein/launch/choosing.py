"""Building a launcher from a config, and keeping its settings in a sweep's `launcher.json`."""

from collections.abc import Sequence
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from longrein.assembly import schema
from longrein.assembly.footprint import cores_here
from longrein.assembly.problems import Problem, Refusal
from longrein.config import catalog
from longrein.config.compose import apply_overrides, plain
from longrein.config.overrides import is_for_launcher, key_of
from longrein.errors import ConfigError
from longrein.launch.base import Launcher
from longrein.store import files
from longrein.store.user_code import locate

RECORD = "launcher.json"

_SUBMITIT_KEYS = {"timeout_min": "time", "cpus_per_task": "cpus", "array_parallelism": "parallelism"}
_SUBMITIT_KEYS |= {name: name for name in ("nodes", "partition", "account", "qos", "constraint", "setup")}
_SUBMITIT_FLAGS = ("comment", "exclude", "gres", "cpus_per_gpu", "gpus_per_task", "mem_per_gpu", "mem_per_cpu")


def from_config(composed: DictConfig) -> Launcher:
    values, theirs = plain(composed.get("launcher")) or {}, composed.hydra.runtime.choices["hydra/launcher"]
    if theirs == "submitit_slurm":
        values = _from_submitit(composed.hydra.launcher) | values
    elif theirs in ("submitit_local", "joblib"):
        values = _from_local(composed.hydra.launcher) | values
    elif theirs != "basic":
        raise ConfigError(f"hydra/launcher={theirs} is not supported. {catalog.LAUNCHERS}")
    return _build(values)


def from_record(root: Path, overrides: Sequence[str]) -> Launcher:
    """Return the launcher that a sweep last used, with those of the overrides applied that are for the launcher."""
    overrides = [item for item in overrides if is_for_launcher(item)]
    values = files.read_json(root / RECORD)["launcher"] if (root / RECORD).exists() else {}
    for choice in (item.partition("=")[2] for item in overrides if key_of(item) == "launcher"):
        if choice not in (*catalog.options("launcher"), "null"):
            raise ConfigError(f"There is no launcher '{choice}'. Options: local, slurm, or null for none.")
        chosen = {} if choice == "null" else catalog.read("launcher", choice)
        values = values if chosen.get("_target_") == values.get("_target_") else chosen
    config = {"launcher": values}
    apply_overrides(config, [item for item in overrides if key_of(item) != "launcher"])
    return _build(config["launcher"])


def record(root: Path, launcher: Launcher) -> None:
    if (root / RECORD).exists():
        files.read_json(root / RECORD)  # refuses a file of that name that is not ours
    cls = type(launcher)
    values = {} if cls is Launcher else {"_target_": f"{cls.__module__}.{cls.__name__}", **asdict(launcher)}
    files.write_text(root / RECORD, files.to_json({"format_version": files.FORMAT_VERSION, "launcher": values}, 2))


def _build(values: dict[str, Any]) -> Launcher:
    options = {name: value for name, value in values.items() if name != "_target_"}
    if "_target_" not in values:
        if options and options != {"wait": True}:
            raise Refusal([Problem(f"launcher.{next(iter(options))} needs a launcher.", ("launcher=local",))])
        return Launcher()
    cls = locate(values["_target_"])
    options, problems = schema.validate(cls, options, "launcher.", f"launcher={cls.__name__.lower()}")
    if problems:
        raise Refusal(problems)
    return cls(**options)


def _from_submitit(settings: DictConfig) -> dict[str, Any]:
    """Translate the settings of Hydra's submitit plugin into those of our SLURM launcher.

    The plugin itself would compose each config again inside its job, requeue nothing by default, and wait for ever on a
    killed job.
    """
    if settings.tasks_per_node != 1:
        raise ConfigError("A job's tasks follow from processes=N. To share a job among runs, use launcher.pack.")
    values = {ours: plain(settings[name]) for name, ours in _SUBMITIT_KEYS.items() if settings[name] is not None}
    values |= {"gpus": settings.gpus_per_node or 0, "memory": settings.mem_gb and f"{settings.mem_gb}G"}
    values |= {"max_requeues": settings.max_num_timeout} if settings.max_num_timeout else {}
    flags = {name: settings[name] for name in _SUBMITIT_FLAGS if settings[name] is not None}
    flags |= plain(settings.additional_parameters)
    if "${" not in settings._get_node("name")._value():  # type: ignore[union-attr]
        flags["job_name"] = settings.name
    only_if_changed = {"signal_delay_s": "warning_seconds", "srun_args": "srun", "submitit_folder": "logs"}
    changed = _changed(settings)
    values |= {ours: plain(settings[name]) for name, ours in only_if_changed.items() if name in changed}
    return catalog.read("launcher", "slurm") | values | {"sbatch": flags}


def _from_local(settings: DictConfig) -> dict[str, Any]:
    """Translate the settings of Hydra's local plugins. As in joblib, `n_jobs=-1` is all cores, and -2 all but one."""
    if ignored := _changed(settings) - {"n_jobs"}:
        name = next(iter(ignored))
        raise ConfigError(f"hydra.launcher.{name} has no effect: each run is a plain process here. Leave it out.")
    count = settings.get("n_jobs", -1)
    parallelism = None if count == -1 else count if count >= 0 else max(cores_here() + 1 + count, 1)
    return catalog.read("launcher", "local") | {"parallelism": parallelism}


def _changed(settings: DictConfig) -> set[str]:
    """Return the keys of a plugin's settings that differ from their defaults."""
    kind: Any = OmegaConf.get_type(settings)
    defaults: Any = OmegaConf.to_container(OmegaConf.structured(kind)) if is_dataclass(kind) else {}
    given: Any = OmegaConf.to_container(settings)
    return {name for name, value in given.items() if name not in defaults or defaults[name] != value}
