"""EnvPool's batched envs."""

import warnings
from typing import Any

from longrein.envs.library_env import LibraryEnv
from longrein.errors import ConfigError


class EnvPool(LibraryEnv):
    """A recipe for EnvPool's env `id`. `kwargs` are passed to EnvPool, which gets one thread by default."""

    extra = "envpool"

    def make_batched(self, count: int, seed: int) -> Any:
        import envpool

        if self.id not in envpool.list_all_envs():
            raise ConfigError(f"EnvPool has no env {self.id}. envpool.list_all_envs() lists them.")
        if taken := {"seed", "num_envs", "batch_size"} & set(self.kwargs):
            raise ConfigError(f"The run sets EnvPool's {min(taken)} itself. Leave env.kwargs.{min(taken)} out.")
        limit = {"max_episode_steps": self.max_episode_steps} if self.max_episode_steps else {}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*precision lowered")
            env = envpool.make_gymnasium(self.id, num_envs=count, seed=seed, **{"num_threads": 1} | limit | self.kwargs)
        return self._wrapped(env, self.wrappers)

    def modules(self) -> list[str]:
        return []
