"""An env whose state can be saved and restored without pickling it."""

import logging
import random
import time
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np

from longrein.core.spaces import Spaces
from longrein.core.tree import Tree
from longrein.envs.checking import call_reset, call_step, number
from longrein.envs.layers import Layers
from longrein.errors import Interrupted

log = logging.getLogger(__name__)

DIVERGED = "the same seed and actions did not lead to the same state"
_PROGRESS_SECONDS = 3


class ReplayableEnv:
    """An env that is restored by its `state_dict`, or else by replaying the actions since its last seeded reset.
    Pickling would silently lose the state of MuJoCo and Atari envs, and is unsafe to load.

    The previous seed's actions are replayed too, which shows whether the env carries state over a seeded reset.
    """

    def __init__(self, env: gymnasium.Env, seed: int, reseed_every: int) -> None:
        self.env, self.layers = env, Layers(env)
        self.time = 0  # steps since the last reset
        self.info: dict[str, Any] = {}  # of the last reset
        self._seed, self._reseed_every = seed, reseed_every
        self._seedings = self._steps = 0
        self._actions: list[Any] = []  # in their flat form
        self._reward_sum = 0.0
        self._at_seeding: dict[str, Any] = {}
        self._earlier: dict[str, Any] | None = None
        self._as_built: dict[str, int] | None = None  # Only an env that may be saved needs these checksums.

    def start(self, seed: int | None = None) -> Tree:
        """Begin an episode from `seed`, or else from the next seed in this env's sequence."""
        if seed is None:
            self._as_built = self.layers.checksums() if self._as_built is None else self._as_built
            self._earlier = self._history() if self._actions else None
            self._seedings, self._steps, self._actions, self._reward_sum = self._seedings + 1, 0, [], 0.0
            self._at_seeding = {} if self.layers.complete else self.layers.state()
            seed = int(np.random.SeedSequence([self._seed, self._seedings]).generate_state(1)[0])
        self.layers.seed_spaces(seed)
        return self._reset(seed=seed)

    def reset(self) -> Tree:
        return self.start() if self._steps >= self._reseed_every else self._reset()

    def step(self, action: Any, flat: Any) -> tuple[Tree, float, Any, Any, dict[str, Any]]:
        """Step the env. `flat` is the same action in its flat form, which is kept for a replay."""
        self.time += 1
        self._steps += 1
        if not self.layers.complete:
            self._actions.append(flat)
        observation, reward, terminated, truncated, info = call_step(self.env.step, action)
        if type(reward) is not float:
            reward = number(reward, "reward")
        self._reward_sum += reward
        return observation, reward, terminated, truncated, info

    def state(self) -> dict[str, Any]:
        built = self._as_built or {}
        changed = {name: value for name, value in self.layers.checksums().items() if value != built.get(name)}
        more = {"layers": self.layers.state(), "steps": self._steps, "time": self.time, "counters": changed}
        more["changes"] = self._changes(changed)
        return self._history() | {"earlier": self._earlier, "own": more}

    def restore(self, state: dict[str, Any], spaces: Spaces) -> tuple[Tree | None, str | None]:
        """Restore the env. Return the observation after a replay and the reason for failure; either may be None."""
        saved = state["own"]
        if saved and "attributes" in saved["layers"]:
            self.layers.load(saved["layers"])
            self._seedings, self._steps, self.time = state["seedings"], saved["steps"], saved["time"]
            return None, self.layers.unsaved_cause()
        carries_state = False
        if state["earlier"]:
            drawn = _global_draws()
            carries_state = self._replay(state["earlier"], spaces) is None and drawn == _global_draws()
        observation = self._replay(state, spaces)
        self._earlier = state["earlier"]
        if saved:
            self.layers.load(saved["layers"])
        return observation, DIVERGED if observation is None or carries_state else None

    def unrestored(self, state: dict[str, Any]) -> list[str]:
        """Return the attributes of the user's classes that differ from those of the env that was saved.

        They may hold state that has not shown in observations or rewards yet, as a curriculum's does.
        """
        now = self.layers.checksums()
        saved = state["own"]["counters"] if state["own"] and not self.layers.complete else {}
        saved_changes = state["own"].get("changes", {}) if saved else {}
        changed_alike = {name for name, change in self._changes(now).items() if change == saved_changes.get(name)}
        return [name for name, value in saved.items() if now.get(name) != value and name not in changed_alike]

    def _changes(self, checksums: dict[str, int]) -> dict[str, int]:
        """Return how far each object's checksum has moved since the env was built.

        A checksum is a sum over the object's parts. So a part that never changes cancels out, even if it differs
        between instances, like the name of a temporary file.
        """
        built, attributes = self._as_built or {}, self.layers.replayed_attributes()
        objects = [name for name in checksums if name in built and type(attributes[name]) is not int]
        return {name: (checksums[name] - built[name]) % 2**32 for name in objects}

    def _history(self) -> dict[str, Any]:
        history = {"seedings": self._seedings, "actions": np.array(self._actions), "reward_sum": self._reward_sum}
        return history | {"at_seeding": self._at_seeding}

    def _reset(self, **seed: Any) -> Tree:
        self.time = 0
        observation, self.info = call_reset(self.env.reset, **seed)
        return observation

    def _replay(self, history: dict[str, Any], spaces: Spaces) -> Tree | None:
        """Replay the actions since a seeded reset. Return the last observation, or None if the env has diverged."""
        self._seedings, self._actions, actions = history["seedings"] - 1, [], history["actions"]
        self.layers.load(history["at_seeding"])
        observation = self.start()
        try:
            for index in with_progress(range(len(actions))):
                (action,) = spaces.for_envs(actions[index : index + 1].copy())
                observation, _, terminated, truncated, _ = self.step(action, actions[index])
                if terminated or truncated:
                    observation = self._reset()
        except Interrupted:
            raise
        except Exception:  # An env that has diverged may reject the old actions.
            return None
        return observation if self._reward_sum == history["reward_sum"] else None


def with_progress(steps: Sequence[Any]) -> Iterator[Any]:
    """Yield the steps of a replay, and log its progress if it takes long."""
    began = said = time.monotonic()
    for done, step in enumerate(steps):
        if (now := time.monotonic()) - said > _PROGRESS_SECONDS * (1 if said == began else 5):
            said, left = now, (now - began) / max(done, 1) * (len(steps) - done)
            log.warning(
                f"Replaying an env: {done:,} of {len(steps):,} steps, about {left:,.0f} s left. "
                "An env with state_dict and load_state_dict needs no replay."
            )
        yield step


def _global_draws() -> tuple[Any, ...]:
    _, key, position, *_ = np.random.get_state()
    return random.getstate(), np.asarray(key).tobytes(), position
