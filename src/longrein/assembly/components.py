"""From a section of a checked config to its component."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from longrein.agents import Agent
from longrein.assembly import schema
from longrein.core import randomness
from longrein.core.component import Context
from longrein.envs import GymEnv
from longrein.exploration import Exploration
from longrein.hooks import Hook, Hooks


def instantiate(values: Mapping[str, Any], *leading: Any) -> Any:
    options = {name: value for name, value in values.items() if name != "_target_"}
    return schema.locate(values["_target_"])(*leading, **options)


def make_env(config: Mapping[str, Any]) -> GymEnv:
    return instantiate(config["env"])


def make_hooks(entries: Mapping[str, Any], context: Context) -> tuple[Hooks, Context]:
    """The hooks, and the context with the spaces that they leave."""
    hooks: dict[str, Hook] = {}
    for name, values in entries.items():
        hooks[name] = make_component(values, context, name)
        context = replace(context, spaces=hooks[name].shown)
    return Hooks(hooks), context


def make_agent(config: Mapping[str, Any], context: Context) -> tuple[Agent, Exploration]:
    exploration = make_component(config["exploration"], context)
    return make_component(config["agent"], replace(context, layer=exploration.layer)), exploration


def make_component(values: Mapping[str, Any], context: Context, name: str = "") -> Any:
    """Its initial weights depend on the seed and its own name, and on no other component."""
    group = schema.locate(values["_target_"]).group
    with randomness.isolated(context.seed, f"weights/{group}/{name}"):
        return instantiate(values, replace(context, name=name))
