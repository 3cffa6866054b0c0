"""The base of recipes for libraries that make batched envs themselves."""

from typing import Any

from longrein.envs.gym_env import GymEnv
from longrein.errors import ConfigError


class LibraryEnv(GymEnv):
    """A recipe whose id names a library's task, and not an env of Gymnasium's. A subclass writes `make_batched`."""

    def __init__(self, *, batched: bool = True, **options: Any) -> None:
        super().__init__(batched=batched, **options)
        if not batched:
            raise ConfigError(f"{type(self).__name__}'s envs are always batched. Leave env.batched at true.")

    def batched_time_limit(self) -> int | None:
        return self.max_episode_steps

    def is_a_tensor_env(self) -> bool:
        return False

    def maker(self) -> Any:
        return None
