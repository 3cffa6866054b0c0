"""An env whose observation has parts that only a critic should read."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from longrein.networks import Network


class Secret(gymnasium.Env):
    """One step. Matching the cue in `policy` pays 1, and the luck that `critic` shows is paid on top, times `luck`.

    With `pictures`, each part also comes as an image. With `hidden_cue`, only `critic` shows the cue.
    """

    def __init__(self, continuous=False, luck=5.0, pictures=False, hidden_cue=False, steps=1):
        parts = {"critic": Box(-1, 1, (2,)), "policy": Box(-1, 1, (1,))}
        if pictures:
            parts |= dict.fromkeys(("camera", "privileged_state"), Box(0, 255, (5, 5, 3), np.uint8))
        self.observation_space = Dict(parts)
        self.action_space = Box(-1, 1, (1,)) if continuous else Discrete(2)
        self.luck, self.hidden_cue, self.steps = luck, hidden_cue, steps

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show(), {"action_mask": np.ones(2, bool)}

    def step(self, action):
        choice = 2 * action - 1 if isinstance(self.action_space, Discrete) else action[0]
        self.time, is_right = self.time + 1, bool(choice * self.cue > 0)
        reward, info = (1 + choice * self.cue) / 2 + self.luck * self.fortune, {"action_mask": np.ones(2, bool)}
        return self.show(), float(reward), self.time == self.steps, False, info | {"is_success": is_right}

    def show(self):
        self.cue, self.fortune = self.np_random.choice([-1, 1]), self.np_random.uniform(-1, 1)
        shown = {
            "critic": np.float32([self.fortune, self.cue]),
            "policy": np.float32([self.cue * (not self.hidden_cue)]),
        }
        pictures = self.observation_space.spaces.keys() - shown.keys()
        return shown | {key: self.np_random.integers(256, size=(5, 5, 3), dtype=np.uint8) for key in sorted(pictures)}


def without_its_secret(**kwargs):
    return gymnasium.wrappers.FilterObservation(Secret(**kwargs), ["policy"])


class Narrow(Network):
    def __init__(self, context):
        super().__init__(context)


def secret(**kwargs):
    return ["env=gym", "env.id=privileged:Secret", *(f"env.kwargs.{key}={value}" for key, value in kwargs.items())]
