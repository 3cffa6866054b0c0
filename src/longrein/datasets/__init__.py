"""Stored experience: a run's buffer, or a Minari dataset."""

from longrein.core.ranges import DatasetNames
from longrein.datasets.dataset import Dataset, Episode
from longrein.datasets.locating import load, require_fit

__all__ = ["Dataset", "DatasetNames", "Episode", "load", "require_fit"]
