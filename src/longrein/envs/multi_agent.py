"""The base of recipes for envs with several agents."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from longrein.core.ranges import Count, Fraction
from longrein.envs.gym_env import GymEnv
from longrein.errors import ConfigError

KINDS_OF_OPPONENT = ("self", "pool", "random")
POOL = {"pool_size": 10, "pool_every": 50_000, "pool_latest": 0.5}
_NOT_TAKEN = {"history": 1, "final_observation": "info"}


def _opponent(name: str) -> str:
    return name if name in KINDS_OF_OPPONENT else str(Path(name).expanduser().resolve())


class MultiAgentEnv(GymEnv):
    """A recipe for an env with several agents. Its instances have the joint spaces that `core.groups` describes.

    Args:
        policies: Whose weights are the same. With `shared`, agents with the same spaces, and the same name but for a
            number, form a group with one policy. `indexed` also shows that policy which agent it plays. With
            `separate`, each agent is a group of its own.
        groups: Settings that hold for one group only, as in `env.groups.listener.agent.lr=1e-4`.
        opponent: Who plays the other side in a game of two players or two teams: the current policy (`self`), a `pool`
            of its past snapshots, `random` actions, or the policy in a run's directory. With null there are no sides,
            and all agents learn.
        pool_size: The number of snapshots in the pool.
        pool_every: The number of steps between snapshots.
        pool_latest: The share of the pool's episodes in which the current policy plays both sides.
        action_mask: Use the env's masks of legal actions. With null they are used if it gives any.
    """

    gives_state = False  # whether the joint observation is to have the env's state

    def __init__(
        self,
        *,
        policies: Literal["shared", "indexed", "separate"] = "shared",
        groups: dict[str, dict[str, dict[str, Any]]] | None = None,
        opponent: Annotated[str, AfterValidator(_opponent)] | None = None,
        pool_size: Annotated[Count, Field(le=1000)] = 10,
        pool_every: Count = 50_000,
        pool_latest: Annotated[Fraction, Field(lt=1)] = 0.5,
        action_mask: bool | None = None,
        **options: Any,
    ) -> None:
        for name, default in _NOT_TAKEN.items():
            if options.get(name, default) != default:
                raise ConfigError(f"env.{name} does not work with several agents. Leave it out.")
        if options.get("action_limit") not in (None, "bounds"):
            raise ConfigError("With several agents, env.action_limit can only be `bounds`. Narrow them in a wrapper.")
        super().__init__(**options)
        self.policies, self.groups, self.opponent = policies, groups or {}, opponent
        self.pool_size, self.pool_every, self.pool_latest = pool_size, pool_every, pool_latest
        self.uses_masks = action_mask

    def is_turn_based(self) -> bool:
        return False

    def is_a_tensor_env(self) -> bool:
        return False

    def is_costly(self) -> bool:
        return False
