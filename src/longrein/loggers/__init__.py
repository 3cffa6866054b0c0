"""Loggers: copies of a run's metrics in other tools. The run's own files are always written."""

from longrein.loggers.base import Logger, RunInfo
from longrein.loggers.tensorboard import TensorBoard
from longrein.loggers.wandb import Wandb

__all__ = ["Logger", "RunInfo", "TensorBoard", "Wandb"]
