"""Which parts of a Dict observation the actor reads, and which the critic."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gymnasium.spaces import Dict

from longrein.core.spaces import Spaces
from longrein.errors import ConfigError

PRIVILEGED = ("critic", "privileged_state")  # what robot simulators call the parts that a real robot would not have


class Views(NamedTuple):
    """The spaces as the actor and the critic see them. Where they see the same, these are one object."""

    actor: Spaces
    critic: Spaces

    @classmethod
    def of(cls, spaces: Spaces, network: Mapping[str, Any]) -> "Views":
        """Choose the views from a config's `network` section. If it has no `actor_inputs` key, the actor reads all."""
        keys, asked = parts_of(spaces), network.get("actor_inputs", "all")
        if asked is None and keys and not (asked := [key for key in keys if key not in PRIVILEGED]):
            raise ConfigError(
                f"The observation has only {' and '.join(keys)}, which the actor does not read by default. "
                "To let it, set network.actor_inputs=all."
            )
        actor = _view(spaces, asked, "actor_inputs")
        critic = _view(spaces, network.get("critic_inputs"), "critic_inputs")
        return cls(actor, actor if parts_of(critic) == parts_of(actor) else critic)


def parts_of(spaces: Spaces) -> list[str]:
    """The keys of the env's observation, or none if it is not a Dict."""
    layout = spaces.plain.layout
    return list(layout) if isinstance(layout, dict) else []


def _view(spaces: Spaces, asked: str | Sequence[str] | None, option: str) -> Spaces:
    if asked is None or asked == "all":
        return spaces
    keys, wanted = parts_of(spaces), [asked] if isinstance(asked, str) else list(asked)
    if not keys:
        raise ConfigError(
            f"network.{option} names parts of a Dict observation, but the env's is not one. Leave it out."
        )
    if not wanted or set(wanted) - set(keys):
        raise ConfigError(f"network.{option}=[{','.join(wanted)}] must name one or more of: {', '.join(keys)}.")
    if set(wanted) == set(keys):
        return spaces
    whole: Any = spaces.plain.observation
    return spaces.showing(Dict([(key, whole[key]) for key in keys if key in wanted]), spaces.masked)
