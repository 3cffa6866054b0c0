"""Starting one run, from a command line or from the config of a user's Hydra app."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf, open_dict, read_write

from longrein import processes
from longrein.assembly.configs import resolve
from longrein.config import hydra_settings, passwords
from longrein.config.compose import Composer, has_launcher, is_sweep
from longrein.envs import instances
from longrein.errors import ConfigError
from longrein.runs import following, session
from longrein.store import study_record
from longrein.store.directory import Origin, RunDirectory

_ONE_RUN = "longrein.train runs one experiment, here. Start sweeps from the command line."


@instances.for_one_run()
def train(composer: Composer, composed: DictConfig) -> dict[str, Any]:
    """Run one experiment in this process."""
    if processes.rank():
        return following.follow()
    if is_sweep(composed) or has_launcher(composed):
        raise ConfigError(_ONE_RUN)
    config, directory = resolve(composed), _outside_any_study(composed.hydra.runtime.output_dir)
    with composer.explained():
        origin = replace(composer.origin, hydra=hydra_settings.of_a_job(composed))
    with hydra_settings.announced(composed, multirun=False) as result:
        result.return_value = session.run(directory, config, origin)
        return result.return_value


@instances.for_one_run()
def train_composed(given: DictConfig) -> dict[str, Any]:
    """Run the experiment of an already composed config. Inside a Hydra app, it goes in the job's output directory."""
    if processes.rank():
        return following.follow()
    composed = with_hydra(given)
    if composed.get("launcher") or composed.get("cases"):
        raise ConfigError(_ONE_RUN)
    hydra = composed.get("hydra") or Composer([]).compose().hydra
    path = hydra.run.dir if OmegaConf.is_missing(hydra.runtime, "output_dir") else hydra.runtime.output_dir
    directory = _outside_any_study(path)
    origin = Origin([*map(passwords.withheld, hydra_settings.typed(composed))], [hydra.runtime.cwd])
    return session.run(directory, resolve(composed), origin)


def _outside_any_study(path: str) -> RunDirectory:
    directory = RunDirectory(path)
    if study := study_record.owner(directory.path):
        raise ConfigError(f"That directory is a part of the study in {study}. Resume the study, or choose another.")
    return directory


def with_hydra(given: DictConfig) -> DictConfig:
    """Return a copy of the config with the `hydra` section, which Hydra withholds from an app's task function."""
    composed = copy.deepcopy(given)
    with read_write(composed), open_dict(composed):
        if "hydra" not in composed and HydraConfig.initialized():
            composed.hydra = HydraConfig.get()
        if "hydra" in composed:
            choices = composed.hydra.runtime.choices
            with read_write(choices), open_dict(choices):
                folders = [Path(source.path) for source in composed.hydra.runtime.config_sources]
                if not any((folder / f"tuned/{choices.get('tuned')}.yaml").exists() for folder in folders):
                    choices.tuned = None
    Origin.here((), ()).extend_import_path()
    return composed
