"""Functions that build a component from its section of a checked config."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from torch import nn

from longrein.agents import Agent
from longrein.assembly.problems import override
from longrein.core import randomness, world
from longrein.core.component import Context
from longrein.core.groups import Group, Roster
from longrein.core.settings import Config
from longrein.core.spaces import Spaces
from longrein.core.traits import Trait
from longrein.core.views import Views
from longrein.envs import GymEnv
from longrein.envs.multi_agent import MultiAgentEnv
from longrein.errors import ConfigError
from longrein.exploration import Exploration
from longrein.hooks import Hook, Hooks
from longrein.networks import Policy
from longrein.networks.modes import MODAL, WhileLearning
from longrein.networks.policy import StochasticActor
from longrein.networks.recurrent import Recurrent
from longrein.reward_signals.info import InfoReader
from longrein.store import migrations, secrets
from longrein.store.user_code import locate


def instantiate(values: Mapping[str, Any], *leading: Any) -> Any:
    options = {name: secrets.reveal(value) for name, value in values.items() if name != "_target_"}
    return locate(values["_target_"])(*leading, **options)


def make_env(config: Mapping[str, Any]) -> GymEnv:
    """Make the recipe for one process's share of the envs."""
    recipe = instantiate(config["env"])
    if type(count := config.get("processes")) is int and count > 1:  # The config may not have been checked yet.
        recipe.num_envs = max(recipe.num_envs // count, 1)
    if isinstance(recipe, MultiAgentEnv):
        recipe.gives_state = central_critic(config) != "none"
    return recipe


def totals(config: Mapping[str, Any]) -> dict[str, int]:
    """Return the settings that are divided among the processes, by key. Each process holds the whole of a dataset."""
    found = {} if config["dataset"] or "env" not in config else {"env.num_envs": config["env"]["num_envs"]}
    for key, section in migrations.components(config):
        if section.get("strength") != 0 and not key.startswith(("env", "logger")):
            found |= {f"{key}.{name}": section.get(name) for name in locate(section["_target_"]).divided_options}
    whole = ("buffer.capacity",) if config["dataset"] else ()
    return {key: value for key, value in found.items() if type(value) is int and key not in whole}


def share_of(config: Config, count: int) -> Config:
    """Return the config from which each of `count` processes builds its parts."""
    if count == 1:
        return config
    shared = copy.deepcopy(config)
    sections = dict(migrations.components(shared))
    for key, value in totals(config).items():
        owner, _, name = key.rpartition(".")
        sections[owner][name] = value // count
    return shared


def has_several_agents(config: Mapping[str, Any]) -> bool:
    return issubclass(locate(config["env"]["_target_"]), MultiAgentEnv)


def central_critic(config: Mapping[str, Any]) -> str:
    return config.get("network", {}).get("central_critic", "none")


def roster_of(config: Mapping[str, Any], joint: Spaces) -> Roster:
    return Roster(joint, config["env"], central_critic(config))


def config_of_group(config: Mapping[str, Any], name: str) -> Any:
    """Return the config with one group's own settings in place."""
    return _merged(config, (config["env"]["groups"] or {}).get(name, {}))


def context_of_group(context: Context, roster: Roster, group: Group) -> Context:
    """Return the context of a group's parts. Each group after the first has a seed of its own."""
    seed = context.seed if group is roster.groups[0] else randomness.seeds(context.seed, f"group {group.name}", 1)[0]
    return replace(
        context, spaces=group.spaces, num_envs=context.num_envs * len(group.agents), seed=seed, team=group.team
    )


def _merged(values: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    inner = {
        key: _merged(values[key], new) for key, new in changes.items() if type(values.get(key)) is type(new) is dict
    }
    return {**values, **changes, **inner}


def training_seed(config: Mapping[str, Any]) -> int | None:
    """Return the seed from which training will make its env, or None if it makes none or the seed is invalid."""
    seed = config.get("seed")
    return world.current().own_seed(seed) if type(seed) is int and seed >= 0 and not config.get("dataset") else None


def active_signals(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the sections of the reward signals in the order of the signal axis, which has the env's reward first.

    A signal whose strength is a constant 0 is left out, so that the run equals one without it.
    """
    entries = sorted(config["reward_signal"].items(), key=lambda entry: entry[0] != "extrinsic")
    return {name: values for name, values in entries if values.get("strength") != 0}


def summed_infos(config: Mapping[str, Any]) -> dict[str, str]:
    """Return the entries of the info that `info` and `cost` signals read, by the signals' names."""
    sections = active_signals(config)
    readers = [name for name, each in sections.items() if issubclass(locate(each["_target_"]), InfoReader)]
    return {name: sections[name].get("key") or name for name in readers}


def make_hooks(entries: Mapping[str, Any], context: Context) -> tuple[Hooks, Context]:
    """Build the hooks, and return them with a context that has the spaces after their transformations."""
    hooks: dict[str, Hook] = {}
    for name, values in entries.items():
        spaces = context.spaces if locate(values["_target_"]).sees_masks else context.spaces.plain
        hooks[name] = make_component(values, replace(context, spaces=spaces), name)
        context = replace(context, spaces=spaces.showing(hooks[name].shown.observation, context.spaces.masked))
    return Hooks(hooks, context.spaces.masked), context


def make_agent(config: Config, context: Context) -> tuple[Agent, Exploration]:
    """Build the agent and its exploration. The agent's spaces have only the parts that its actor reads."""
    exploration = make_component(config["exploration"], context)
    actor, critic = Views.of(context.spaces, config["network"])
    context = replace(context, spaces=actor, critic_spaces=None if critic is actor else critic)
    network = make_component(config["network"], context)
    network.on_policy = Trait.OWN_ACTIONS in locate(config["agent"]["_target_"]).needs
    agent = make_component(config["agent"], replace(context, layer=exploration.layer, network=network))
    name = f"agent={config['groups']['agent']}"
    if network.unused:
        key = min(network.unused)
        setting = override(f"network.{key}", config["network"][key])
        raise ConfigError(f"{setting} would have no effect: {name}, as it is set up, has no layer that takes it.")
    if network.on_policy:
        for layer in _learning_layers(agent.policy):
            if isinstance(layer, MODAL) and getattr(layer, "p", None) != 0:
                raise ConfigError(
                    f"{name} must learn with the very policy that acted, which rules out the {type(layer).__name__} "
                    "in its network. Use a layer norm instead."
                )
    if isinstance(encoder := agent.policy.encoder, Recurrent) and encoder.own is not None:
        for layer in encoder.own.switched():
            if isinstance(layer, MODAL) and getattr(layer, "p", None) != 0:
                raise ConfigError(
                    f"network.memory rules out the encoder's {type(layer).__name__}, since the memory must be "
                    "rebuilt as it was when acting. Use a layer norm instead."
                )
    return agent, exploration


def make_component(values: Mapping[str, Any], context: Context, name: str = "") -> Any:
    """Build a component whose initial weights depend only on the seed, its group and its name.

    So all processes start with the same weights. The component's `rng` then differs between them.
    """
    group = locate(values["_target_"]).group
    with randomness.isolated(context.seed, f"weights/{group}/{name}"):
        made = instantiate(values, replace(context, name=name))
    if context.world.rank:
        made.rng.bit_generator.state = randomness.stream(
            context.world.own_seed(context.seed), f"{group}/{name}"
        ).bit_generator.state
    return made


def evaluation_envs(config: Config) -> dict[str, GymEnv]:
    """Return the run's env and those of `eval.envs`, keyed by the prefix of their metrics under `eval/`."""
    training = config["env"]
    changed = {
        f"{name}/": training | changes | {"kwargs": (training["kwargs"] or {}) | changes.get("kwargs", {})}
        for name, changes in config["eval"]["envs"].items()
    }
    return {prefix: instantiate(section) for prefix, section in {"": training, **changed}.items()}


def _learning_layers(policy: Policy) -> Iterator[nn.Module]:
    """Yield the layers that are in training mode during an update. A user's policy manages its modes itself."""
    for part in policy.modules():
        if isinstance(part, WhileLearning):
            yield from part.switched()
        elif part.training and isinstance(policy, StochasticActor):
            yield part
