"""The instances of simulators that a run keeps for its evaluations."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from longrein.core import randomness, tree
from longrein.core.tree import Tree
from longrein.envs.gym_env import GymEnv
from longrein.envs.vector import VectorEnv
from longrein.errors import ConfigError, EnvError, Interrupted

log = logging.getLogger(__name__)


class _Instance(NamedTuple):
    """An evaluation instance, with the seeds, observations and state at the start of its first evaluation."""

    envs: VectorEnv
    seeds: list[int]
    observation: Tree
    state: list[dict[str, Any]] | None  # after that reset, if the env can save it
    generators: tuple[dict[str, Any], dict[str, Any]]  # the global ones, before that reset and after it


class KeptEnvs:
    """Makes each simulator's evaluation instance once, and lets every evaluation begin as the first one did.

    An env with a `state_dict` gets its first state back. Any other is reset with its first seeds, and is made anew if
    it does not show its first observations again.
    """

    def __init__(self) -> None:
        self._instances: dict[GymEnv, _Instance] = {}
        self._generators, self._told = randomness.GlobalGenerators(), set[GymEnv]()

    def begin(self, recipe: GymEnv, seeds: Sequence[int]) -> tuple[VectorEnv, Tree]:
        """Return the recipe's instance, which has been reset with these seeds, and its observations."""
        kept = self._instances.get(recipe)
        if kept and (self._is_restored(kept) if kept.state else self._begins_alike(recipe, kept)):
            if not kept.state or kept.seeds != list(seeds):
                return kept.envs, kept.envs.reset(seeds)
            self._generators.load_state_dict(kept.generators[1])
            return kept.envs, tree.copy(kept.observation)
        if kept:
            self._instances.pop(recipe).envs.close()
        kept = self._instances[recipe] = self._new(recipe, list(seeds))
        return kept.envs, tree.copy(kept.observation)

    def close(self) -> None:
        while self._instances:
            self._instances.popitem()[1].envs.close()

    def _new(self, recipe: GymEnv, seeds: list[int]) -> _Instance:
        try:
            with randomness.isolated(seeds[0], "making"):
                envs = recipe.vector(seeds, workers=0)
        except (ConfigError, EnvError, Interrupted):
            raise
        except Exception as error:
            raise EnvError(
                f"No instance of {recipe.id} could be made for evaluation, even in a process of its own ({error}). "
                "With eval.every=0, it is made only once that of training has been closed."
            ) from error
        try:
            before, observation = self._generators.state_dict(), envs.reset(seeds)
            state = envs.state() if envs.episode_facts().saves_its_state else None
        except BaseException:
            envs.close()
            raise
        return _Instance(envs, seeds, observation, state, (before, self._generators.state_dict()))

    def _is_restored(self, kept: _Instance) -> bool:
        """Give the env its first state back. That fails if a wrapper has state that cannot be saved."""
        with randomness.isolated(0, "restoring"):  # After a failure the env is reset, which may draw numbers.
            return not kept.envs.restore(kept.state or []).lost.any()

    def _begins_alike(self, recipe: GymEnv, kept: _Instance) -> bool:
        now = self._generators.state_dict()
        self._generators.load_state_dict(kept.generators[0])
        pairs = zip(tree.leaves(kept.envs.reset(kept.seeds)), tree.leaves(kept.observation), strict=True)
        self._generators.load_state_dict(now)
        if all(np.allclose(*pair, rtol=1e-4, atol=1e-4) for pair in pairs):
            return True
        if recipe not in self._told:
            self._told.add(recipe)
            log.info(f"{recipe.id} is made anew for each evaluation, since the same seed gives it other first states.")
        return False
