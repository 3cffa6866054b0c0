"""Where whole episodes lie in a storage."""

import numpy as np

from longrein.core.experience import Step
from longrein.core.state import Stateful


class EpisodeIndex(Stateful):
    def __init__(self, num_envs: int) -> None:
        self.starts = list(range(num_envs))  # the position at which each env's current episode began

    def completed(self, step: Step, done: np.ndarray, position: int) -> list[tuple[int, int]]:
        """The first position and the length of each episode that `step`, stored at `position`, ends."""
        stride, episodes = len(self.starts), []
        for row in np.flatnonzero(done | (step.time == 0)).tolist():
            env, here = row % stride, position + row
            if step.time[row] == 0:
                self.starts[env] = here
            if done[row]:
                episodes.append((self.starts[env], (here - self.starts[env]) // stride + 1))
                self.starts[env] = here + stride
        return episodes
