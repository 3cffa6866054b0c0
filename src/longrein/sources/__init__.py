"""Where experience comes from, and ways to read it from your own code."""

from longrein.sources.env_source import EnvSource
from longrein.sources.streams import ExperienceDataset, episodes, run_episode, steps, windows

__all__ = ["EnvSource", "ExperienceDataset", "episodes", "run_episode", "steps", "windows"]
