"""PettingZoo's parallel and turn-based envs."""

import copy
import functools
import importlib
import inspect
from collections.abc import Callable
from contextlib import closing
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from longrein.core import randomness
from longrein.core.spaces import Spaces
from longrein.envs import masks
from longrein.envs.joint import Joint, takes_turns
from longrein.envs.multi_agent import MultiAgentEnv
from longrein.errors import ConfigError


class PettingZoo(MultiAgentEnv):
    """A recipe for a parallel or a turn-based env of PettingZoo.

    Args:
        id: An id in PettingZoo's registry, or `module:Name` for a class or a function. Where an env has both forms,
            the parallel one is taken.
        wrappers: PettingZoo wrappers to apply, innermost first. Each is an import path, or a mapping with `_target_`
            and its arguments.
        max_episode_steps: A time limit beside the env's own. In a turn-based env it counts moves.
    """

    extra = "pettingzoo"

    def __init__(self, *, batched: bool = False, **options: Any) -> None:
        if batched:
            raise ConfigError("PettingZoo's envs have no batched form. Leave env.batched at false.")
        super().__init__(**options)

    def make(self, **overrides: Any) -> gymnasium.Env:
        return Joint(self._plain(**overrides), self._facts[1], self.gives_state, self.max_episode_steps)

    def is_turn_based(self) -> bool:
        return self._facts[0]

    def spec(self) -> EnvSpec:
        self._spec = self._spec or EnvSpec("PettingZoo", _find(self.id))
        return self._spec

    def _plain(self, **overrides: Any) -> Any:
        make: Any = self.spec().entry_point
        env = make(**copy.deepcopy(self.kwargs) | overrides)
        if isinstance(env, gymnasium.Env):
            raise ConfigError(f"env.id={self.id} is a Gymnasium env. Set env=gym.")
        return self._wrapped(env, self.wrappers)

    @functools.cached_property
    def _facts(self) -> tuple[bool, list[Any]]:
        """Whether the env is turn-based, and the agents whose masks are used. A temporary instance shows both."""
        with randomness.isolated(0, "masks"), closing(self._plain()) as env:
            first = Joint(env, (), False, None)
            observation, info = first.reset(seed=0)
            acting = [
                name for name, acts in zip(observation["observations"], observation["status"][-1], strict=True) if acts
            ]
            offered = any(masks.offered(observation["observations"][name], info.get(name)) for name in acting)
            spaces = {each: Spaces(env.observation_space(each), env.action_space(each)) for each in env.possible_agents}
        is_used = offered if self.uses_masks is None else self.uses_masks
        masked = [agent for agent, each in spaces.items() if is_used and each.actions.mask_size]
        if self.uses_masks and not masked:
            raise ConfigError("env.action_mask=true, but the env has no discrete actions. Leave it out.")
        return takes_turns(env), masked


def _find(id: str) -> Callable[..., Any]:
    """Return the function that makes an env."""
    import pettingzoo
    from pettingzoo.env_registry.exceptions import PettingZooRegistryError

    module, _, name = id.rpartition(":")
    if module and "/" not in name and "-" not in name:
        home = importlib.import_module(module)
        found = getattr(home, name) if name in vars(home) else importlib.import_module(f"{module}.{name}")
        return getattr(found, "parallel_env", None) or found.env if inspect.ismodule(found) else found
    if module or name.startswith("mpe/"):
        importlib.import_module(module or "mpe2")
    kind: Any = "parallel" if name in pettingzoo.parallel_registry else "aec"
    try:
        return functools.partial(pettingzoo.make, kind, pettingzoo.spec(kind, name))
    except PettingZooRegistryError as error:
        advice = "pettingzoo.pprint_registry() lists the ids. For an env of your own, write env.id=module:Name."
        raise ConfigError(f"env.id={id} is unknown. {str(error).rstrip('. ')}. {advice}") from error
