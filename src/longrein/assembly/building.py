"""Building an experiment from a checked config."""

import functools
import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

from longrein import datasets
from longrein.agents import Agent
from longrein.assembly import saved_team, schema
from longrein.assembly.audit import audit
from longrein.assembly.components import (
    active_signals,
    config_of_group,
    context_of_group,
    make_agent,
    make_component,
    make_env,
    make_hooks,
    roster_of,
    share_of,
    training_seed,
)
from longrein.assembly.devices import pick_device
from longrein.assembly.saved_policy import SavedPolicy
from longrein.assembly.warm_start import WarmStart
from longrein.compiler import compiled
from longrein.core import randomness, tree, world
from longrein.core.actions import HUGE
from longrein.core.clock import Clock
from longrein.core.component import Context
from longrein.core.outbox import Outbox
from longrein.core.settings import Config
from longrein.core.spaces import Spaces
from longrein.core.state import take_as_built
from longrein.core.traits import Trait
from longrein.core.views import parts_of
from longrein.core.world import World
from longrein.envs import GymEnv
from longrein.envs.multi_agent import MultiAgentEnv
from longrein.group_learner import GroupLearner
from longrein.learner import Learner
from longrein.loop import Experiment, GroupExperiment
from longrein.networks import Encoder, Network
from longrein.networks.normalizer import Normalizer
from longrein.networks.value_heads import needs_normalized_rewards
from longrein.processes import local_rank
from longrein.reward_signals import Signals
from longrein.sources import EnvSource
from longrein.sources.agents_source import AgentsSource
from longrein.sources.dataset_source import DatasetSource
from longrein.store.user_code import locate

log = logging.getLogger(__name__)


def build(
    config: Config,
    resuming: bool = False,
    env: GymEnv | None = None,
    load_dataset: Callable[..., datasets.Dataset] = datasets.load,
) -> Experiment:
    """Build the experiment that a checked config describes.

    A run that is `resuming` will load its checkpoint, so the weights of `init` are not read. `env` and `load_dataset`
    replace the config's env and datasets.
    """
    seed, env = config["seed"], env or make_env(config)
    ranks = world.current() if world.current().size > 1 else World(0, config.get("processes", 1))
    device = pick_device(config["device"], config["deterministic"], local_rank() if ranks.is_connected else None)
    config = share_of(config, ranks.size)
    env.device, env_spaces = device, env.spaces(training_seed(config))
    context = Context(env_spaces, env.num_envs, seed, device, Clock(config["steps"]), load_policy=SavedPolicy)
    context = replace(context, compile=not ranks.any(not _can_compile(config, device)), world=ranks)
    load_dataset = functools.partial(load_dataset, env=config["env"], caveats=context.outbox.caveats)
    context = replace(context, goals=env.goals, load_dataset=load_dataset)
    if isinstance(env, MultiAgentEnv):
        experiment = _with_several_agents(config, context, env)
    else:
        experiment, context = _with_one_agent(config, context, env)
    try:
        _prepare(experiment, config, context, resuming)
    except BaseException:
        experiment.source.close()
        raise
    return experiment


def _with_one_agent(config: Config, context: Context, env: GymEnv) -> tuple[Experiment, Context]:
    env_spaces, context, dataset = context.spaces, _with_sequences(context, config), None
    if config["dataset"] and context.load_dataset:
        whole_only = Trait.WHOLE_EPISODES in locate(config["buffer"]["_target_"]).offers
        dataset = context.load_dataset(config["dataset"], context.spaces, whole_only)
        context = replace(context, num_envs=1, dataset_steps=len(dataset))
    hooks, context = make_hooks(config["hook"], context)
    parts = _learning_parts(config, context)
    context, generators = replace(context, window=parts["buffer"].window), _seeded_generators(context)
    learner = Learner(**parts)
    source = DatasetSource(context, dataset, learner, hooks) if dataset else EnvSource(context, env, learner, hooks)
    shared: dict[str, Any] = {"hooks": hooks, "source": source, "generators": generators, "env_spaces": env_spaces}
    return Experiment(context.clock, **parts, **shared), context


def _with_several_agents(config: Config, context: Context, env: MultiAgentEnv) -> Experiment:
    roster, hooks = roster_of(config, context.spaces), make_hooks(config["hook"], context)[0]
    parts = {}
    for group in roster.groups:
        log.info(f"The group {group.name} has {', '.join(group.agents)}.")
        own = config_of_group(config, group.name)
        parts[group.name] = _learning_parts(own, _with_sequences(context_of_group(context, roster, group), own))
    all_groups: list[GroupLearner] = []
    all_groups += [GroupLearner(**each, all_groups=all_groups) for each in parts.values()]
    opponents, generators = saved_team.other_runs(config, roster), _seeded_generators(context)
    source = AgentsSource(context, env, roster, dict(zip(parts, all_groups, strict=True)), hooks, opponents)
    shared: dict[str, Any] = {"hooks": hooks, "source": source, "generators": generators, "env_spaces": context.spaces}
    return GroupExperiment(context.clock, **parts.pop(roster.groups[0].name), **shared, other_groups=parts)


def _learning_parts(config: Config, context: Context) -> dict[str, Any]:
    """Build a learner's agent, exploration, signals and buffer, and round the run's length as that buffer needs."""
    buffer = make_component(config["buffer"], context)
    context = replace(context, window=buffer.window)
    context.clock.total = -(-config["steps"] // buffer.granularity) * buffer.granularity
    if Trait.ONE_POLICY in buffer.offers:
        context.clock.rollout = buffer.granularity

    plain = replace(context, spaces=context.spaces.plain)
    made = {name: make_component(values, plain, name) for name, values in active_signals(config).items()}
    normalize = needs_normalized_rewards(config["agent"]) or not (config["dataset"] or config["agent"].get("support"))
    signals = Signals(made, context.spaces.masked, normalize)
    agent, exploration = make_agent(config, replace(context, heads=signals.heads()))

    choices = [*_readings(context.spaces, config), _views(context.spaces, agent), _normalized(agent, signals)]
    choices += [buffer.describe(), agent.describe()]
    for line in filter(None, choices):
        log.info(line)
    return {"agent": agent, "exploration": exploration, "signals": signals, "buffer": buffer}


def _with_sequences(context: Context, config: Config) -> Context:
    return replace(context, sequences=Network.sequences(schema.inherited_defaults(Network) | config["network"]))


def _seeded_generators(context: Context) -> randomness.GlobalGenerators:
    generators = randomness.GlobalGenerators()
    generators.seed(context.world.own_seed(context.seed), "globals")
    return generators


def _prepare(experiment: Experiment, config: Config, context: Context, resuming: bool) -> None:
    """Finish the setup that involves several parts, such as demonstrations and the warm start."""
    experiment.hooks.start(experiment)
    agents = [learner.agent for learner in experiment.learners.values()]
    for agent in agents:
        agent._after_constructor()
    if config["buffer"].get("demonstrations") and config["buffer"]["demonstration_share"]:
        _add_demonstrations(experiment, config, context)
    if Trait.RELABELLED_GOALS in experiment.buffer.offers:
        parts = [part for owner in experiment.components().values() for part in vars(owner).values()]
        for module in (module for part in parts if isinstance(part, torch.nn.Module) for module in part.modules()):
            if isinstance(module, Encoder):
                module.expect_relabelled_goals()
    take_as_built(experiment)
    audit(experiment.components())
    if context.compile:
        for agent in agents:
            agent.policy.compile_acting()
    if config["init"] and not resuming:
        log.info("\n  ".join(WarmStart(experiment, config).notes))
    if demonstrations := experiment.buffer.demonstration_buffer:
        for episode in demonstrations.storage.episodes():
            experiment.agent.observe(episode)


def _add_demonstrations(experiment: Experiment, config: Config, context: Context) -> None:
    """Load the demonstrations into a second buffer, which fills a share of each batch.

    They pass through new instances of the run's hooks, so that their rewards are scaled like the env's.
    """
    dataset = (context.load_dataset or datasets.load)(config["buffer"]["demonstrations"], context.spaces)
    own = replace(context, num_envs=1, dataset_steps=len(dataset), outbox=Outbox())
    buffer = make_component(config["buffer"] | {"demonstrations": []}, own, "demonstrations")
    acting = [name for name, hook in experiment.hooks.by_name.items() if hook.sees_steps()]
    hooks = make_hooks({name: config["hook"][name] for name in acting}, own)[0]
    hooks.start(experiment)
    learner = replace(experiment.source.learner, buffer=buffer)
    with randomness.isolated(context.seed, "demonstrations"):
        for step in DatasetSource(replace(own, clock=Clock()), dataset, learner, hooks).collect():
            buffer.add(step)
    experiment.buffer.share_with(buffer)  # type: ignore[attr-defined]


def _readings(spaces: Spaces, config: Config) -> Iterator[str]:
    """Yield log lines on what was assumed: the size of unbounded actions, and which observations are images."""
    if spaces.has_large_images() and "lr" in config["agent"]:
        yield f"The defaults for large images apply. The learning rate is {config['agent']['lr']}."
    boxes = spaces.action_boxes()
    if any((box.low <= -HUGE).any() or (box.high >= HUGE).any() for box in boxes):
        yield "Actions without bounds are taken to be of about size 1. env.action_limit gives another size."
    layout = spaces.plain.layout
    for name, leaf in zip(tree.names(layout, "observation"), tree.leaves(layout), strict=True):
        if (image := spaces.image(leaf)) and config["network"]["encoder"] != "flat":
            *planes, height, width = (leaf.shape[axis] for axis in image.axes)
            spared = config["agent"].get("normalize_observations") and not image.may_whiten
            taken = f"an image of {height} x {width} with {math.prod(planes)} channels"
            if spared:
                taken += ", scaled but not normalised"
        elif len(leaf.shape) in (3, 4):
            taken = "a flat vector"
        else:
            continue
        advice = " env.images overrides that." if spaces.images == "auto" else ""
        yield f"The {name} {leaf.shape} is read as {taken}.{advice}"


def _views(spaces: Spaces, agent: Agent) -> str | None:
    """Return a log line on which parts of the observation the actor and the critic read, unless both read all."""
    read = {"the actor": agent.context.spaces, "the critic": agent.critic_encoder and agent.context.critic_spaces}
    if read["the actor"] is spaces and not read["the critic"]:
        return None
    who = "; ".join(f"{name} reads {', '.join(parts_of(view))}" for name, view in read.items() if view)
    return f"The observation has {', '.join(parts_of(spaces))}: {who}."


def _normalized(agent: Agent, signals: Signals) -> str:
    observations = any(isinstance(module, Normalizer) for module in agent.policy.modules())
    chosen = [name for name, is_so in (("observations", observations), ("rewards", signals.normalizer)) if is_so]
    return f"Normalised: {' and '.join(chosen) or 'neither observations nor rewards'}."


def _can_compile(config: Config, device: torch.device) -> bool:
    if not config["compile"]:
        return False
    if cause := compiled.obstacle(device):
        log.warning(f"compile=true, but the compiler does not work here ({cause}). Running eagerly instead.")
    return not cause
