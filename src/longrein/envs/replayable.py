"""An env that can be brought back to any moment without pickling it."""

from typing import Any

import gymnasium
import numpy as np

from longrein.core.tree import Tree


class ReplayableEnv:
    """Remembers the actions since its last seeded reset, and restores itself by playing them again.

    Pickling would lose the state of MuJoCo and Atari envs without a word, and is unsafe to load.
    """

    def __init__(self, env: gymnasium.Env, seed: int, reseed_every: int) -> None:
        self.env = env
        self._seed, self._reseed_every = seed, reseed_every
        self._seedings = 0
        self._actions: list[Any] = []
        self._reward_sum = 0.0

    def start(self) -> Tree:
        """Begin an episode from the next seed."""
        self._seedings += 1
        self._actions, self._reward_sum = [], 0.0
        seed = np.random.SeedSequence([self._seed, self._seedings]).generate_state(1)[0]
        return self.env.reset(seed=int(seed))[0]

    def reset(self) -> Tree:
        return self.start() if len(self._actions) >= self._reseed_every else self.env.reset()[0]

    def step(self, action: Any) -> tuple[Tree, Any, bool, bool, dict[str, Any]]:
        self._actions.append(action)
        result = self.env.step(action.copy() if type(action) is np.ndarray else action)  # The env may write to it.
        reward = result[1]
        self._reward_sum += reward.item() if isinstance(reward, np.ndarray) else float(reward)
        return result

    def state(self) -> dict[str, Any]:
        return {
            "seedings": self._seedings,
            "actions": np.array(self._actions),
            "reward_sum": self._reward_sum,
        }

    def replay(self, state: dict[str, Any]) -> Tree | None:
        """The observation that the saved actions lead to, or None if they earn another reward this time."""
        self._seedings = state["seedings"] - 1
        observation = self.start()
        try:
            for action in env_actions(self.env.action_space, state["actions"]):
                observation, _, terminated, truncated, _ = self.step(action)
                if terminated or truncated:
                    observation = self.env.reset()[0]
        except Exception:  # An env that has gone another way may reject the old actions.
            return None
        return observation if self._reward_sum == state["reward_sum"] else None


def env_actions(space: gymnasium.Space, actions: np.ndarray) -> list[Any]:
    """The rows of a batch as envs expect them: NumPy integers for a Discrete space, else arrays."""
    if isinstance(space, gymnasium.spaces.Discrete):
        return list(actions)
    return [actions[row, ...] for row in range(len(actions))]
