"""Opening a stored run as a whole experiment, without writing anything."""

import logging
from pathlib import Path

import torch

from longrein.assembly import building
from longrein.assembly.stored import config_of
from longrein.core import randomness, world
from longrein.core.world import World
from longrein.envs import instances
from longrein.errors import ConfigError
from longrein.loop import Experiment
from longrein.runs.resuming import Checkpoint
from longrein.store import tensor_files
from longrein.store.directory import RunDirectory

log = logging.getLogger(__name__)


@instances.for_one_run()
def experiment(run_dir: str | Path, device: str, rank: int) -> Experiment:
    directory, gpus = RunDirectory.open(run_dir), [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    if str(device) not in (devices := ["cpu", "auto", *(["cuda"] if gpus else []), *gpus]):
        raise ConfigError(f"There is no device {device} here. Take one of {', '.join(devices)}.")
    config = config_of(directory) | {"device": str(device), "compile": False}
    if not (checkpoint := Checkpoint.find(directory)):
        raise ConfigError(f"{directory.path} has no checkpoint yet.")
    if rank not in range(config["processes"]):
        raise ConfigError(f"The run had processes={config['processes']}, so it has no rank {rank}.")
    if rank:
        path = directory.rank_file(checkpoint.content["shares"], rank)
        checkpoint = Checkpoint(directory, path, tensor_files.load(path))
    if edits := directory.edits():
        log.warning(f"{', '.join(edits)} changed after this run was trained.")
    with randomness.isolated(0, "caller"), world.entered(World(rank, config["processes"])):
        opened = building.build(config, resuming=True)
        try:
            checkpoint.restore(opened)
        except BaseException:
            opened.source.close()
            raise
    for cause in opened.source.losses:
        log.warning(f"The envs are not as they were: {cause}.")
    return opened
