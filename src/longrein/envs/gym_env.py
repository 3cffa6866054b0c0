"""The `env` group: a recipe for a Gymnasium env."""

import copy
import functools
import importlib
import warnings
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from longrein.core.ranges import Count, Natural, from_recipe
from longrein.core.spaces import Spaces
from longrein.envs.vector import LocalEnvs, VectorEnv
from longrein.envs.workers import WorkerEnvs
from longrein.errors import ConfigError, missing_extra

_REGISTRARS = {"ALE/": "ale_py", "MiniGrid-": "minigrid", "BabyAI-": "minigrid"}
_EXTRAS = {"mujoco": "mujoco", "box2d": "box2d", "ale_py": "atari", "opencv": "atari", "minigrid": "minigrid"}
# Their statistics would be missing from evaluation, checkpoints and the saved policy.
_LEARNING_WRAPPERS = {
    gymnasium.wrappers.NormalizeObservation: "agent.normalize_observations=true",
    gymnasium.wrappers.NormalizeReward: "reward_signal.extrinsic.normalize=true",
}


class GymEnv:
    """`id` also takes the form `module:Name-v0`. A wrapper is an import path, or a mapping with the path
    under `_target_` beside its arguments. `workers` subprocesses share the envs; with 0 they run in this
    process. A resume replays each env's actions since it was last seeded, which happens at its first reset
    after `reseed_every` steps."""

    group = "env"

    def __init__(
        self,
        *,
        id: str,
        kwargs: dict[str, Any] | None = None,
        wrappers: Sequence[str | dict[str, Any]] = (),
        max_episode_steps: Count | None = None,
        num_envs: Count = 1,
        workers: Natural = 0,
        reseed_every: Count = 1000,
    ) -> None:
        self.id, self.kwargs, self.wrappers = id, kwargs or {}, wrappers
        self.max_episode_steps, self.num_envs = max_episode_steps, num_envs
        self.workers, self.reseed_every = workers, reseed_every
        self._spec: EnvSpec | None = None  # Found once, it travels to workers, which may not know the id.

    def make(self, **overrides: Any) -> gymnasium.Env:
        if self._spec is None:
            self._spec = self._find()
        _hush(str(self._spec.entry_point))
        # Our limit replaces the env's own. It goes outermost, so it counts the agent's steps, not frames.
        limit: dict[str, Any] = {"max_episode_steps": -1} if self.max_episode_steps else {}
        env = gymnasium.make(self._spec, disable_env_checker=True, **copy.deepcopy(self.kwargs) | limit | overrides)
        for wrapper in self.wrappers:
            env = from_recipe(wrapper)(env)
        return gymnasium.wrappers.TimeLimit(env, self.max_episode_steps) if self.max_episode_steps else env

    def vector(self, seeds: Sequence[int]) -> VectorEnv:
        """An env for each seed."""
        if self.workers:
            self._spec = self._find()
            return WorkerEnvs(self.make, seeds, self.reseed_every, self.workers)
        return LocalEnvs(self.make, seeds, self.reseed_every)

    def spaces(self) -> Spaces:
        """Make one env and read its spaces. Whatever goes wrong is the config's fault, and says so."""
        if "FrozenLake" in self.id and self.kwargs.get("desc") and self.kwargs.get("map_name"):
            raise ConfigError("FrozenLake ignores env.kwargs.map_name while there is a desc. Set env.kwargs.desc=null.")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                env = self.make()
        except Exception as error:
            raise self._explain(error) from error
        with closing(env):
            layer = env
            while isinstance(layer, gymnasium.Wrapper):
                if fix := _LEARNING_WRAPPERS.get(type(layer)):
                    raise ConfigError(
                        f"The wrapper {type(layer).__name__} learns statistics that evaluation and the saved "
                        f"policy would lack. Remove it and set {fix}."
                    )
                layer = layer.env
            return Spaces.of(env)

    def modules(self) -> list[str]:
        """Those that register the env and define it."""
        maker = self._find().entry_point
        home = maker.partition(":")[0] if isinstance(maker, str) else getattr(maker, "func", maker).__module__
        return [name for name in (self.id.rpartition(":")[0], home) if name]

    def _find(self) -> EnvSpec:
        module, _, name = self.id.rpartition(":")
        for registrar in [module, *(value for key, value in _REGISTRARS.items() if name.startswith(key))]:
            if registrar:
                importlib.import_module(registrar)
        return gymnasium.spec(name)

    def _explain(self, error: Exception) -> ConfigError:
        if isinstance(error, (ImportError, gymnasium.error.DependencyNotInstalled)):
            for package, extra in _EXTRAS.items():
                if package in str(error).lower():
                    return ConfigError(missing_extra(f"env.id={self.id}", extra))
        if isinstance(error, gymnasium.error.Error) and self._spec is None:
            advice = "For an env of your own, write env.id=module:Name-v0."
            return ConfigError(f"env.id={self.id} is unknown. {str(error).rstrip('. ')}. {advice}".replace("?.", "?"))
        cause = str(error).split(" was raised from the environment creator")[0]
        return ConfigError(
            f"env.id={self.id} could not be made: {type(error).__name__}: {cause}. "
            "Check env.id, env.kwargs and env.wrappers."
        )


@functools.cache
def _hush(entry_point: str) -> None:
    """Simulators print the same lines for every env that is made, and each evaluation makes many."""
    if entry_point.startswith("ale_py"):
        import ale_py

        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    elif entry_point.startswith("gymnasium.envs.mujoco"):
        import mujoco

        if mujoco.get_mju_user_warning() is None:  # What Gymnasium's own models use is not the user's to fix.
            mujoco.set_mju_user_warning(lambda text: "is deprecated" in text or warnings.warn(text, stacklevel=1))
