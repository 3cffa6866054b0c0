"""The part of the check that concerns the env and its evaluation."""

import functools
import json
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from longrein.assembly import schema
from longrein.assembly.compatibility import Part
from longrein.assembly.components import (
    central_critic,
    evaluation_envs,
    make_env,
    roster_of,
    summed_infos,
    training_seed,
)
from longrein.assembly.problems import Problem, override
from longrein.config import catalog
from longrein.core import tree
from longrein.core.actions import HUGE
from longrein.core.settings import Config
from longrein.core.spaces import Spaces, same_space
from longrein.core.traits import Trait
from longrein.core.views import PRIVILEGED, Views, parts_of
from longrein.envs import GymEnv, isolation_check
from longrein.envs.multi_agent import MultiAgentEnv
from longrein.errors import ConfigError, LongreinError
from longrein.sources.tally import SUCCESS
from longrein.store import secrets
from longrein.store.user_code import locate

_KNOWN_SPACES: ContextVar[dict[str, Spaces]] = ContextVar("spaces")
_MOST_INSTANCES = 16_384
_WIDE = 50  # Simulators often declare bounds such as plus and minus 100 for actions of about unit size.
_BUILT_IN_METRICS = ("return", "return_std", "length", "count", "unfinished", "predicted_return", "discounted_return")
_NEED_EPISODES = (
    "stop_at",
    "max_steps",
    "num_envs",
    "envs",
    "stochastic",
    "at_start",
    "epsilon",
    "opponents",
    "best_by",
    "best_is",
    "patience",
)


def name_problems(config: Config) -> Iterator[Problem]:
    """Yield a problem for each reward signal whose sum over an episode would be logged under a name that is taken."""
    rules = config["env"]["info"] or {}
    for name, key in summed_infos(config).items():
        if name in (*_BUILT_IN_METRICS, SUCCESS):
            yield Problem(f"reward_signal.{name} would overwrite episode/{name}. Give that signal another name.")
        elif name in rules and (key, rules[name]) != (name, "sum"):
            cause = f"env.info.{name} and reward_signal.{name} would both be logged as episode/{name}."
            yield Problem(f"{cause} Leave env.info.{name} out, or give the signal another name.")


def setting_problems(config: Config, agent: Part | None) -> Iterator[Problem]:
    env, recipe, evaluation = config["env"], make_env(config), config["eval"]
    if recipe.workers and (recipe.batched or (recipe.exclusive and recipe.workers != recipe.num_envs)):
        cause = (
            "A batched env is not shared out" if recipe.batched else "With env.exclusive each env has its own process"
        )
        yield Problem(f"{cause}, so env.workers would have no effect.", ("env.workers=0",))
    if recipe.final_observation == "previous" and not recipe.batched:
        cause = "Only a batched env can lack its last observations, so env.final_observation would have no effect."
        yield Problem(cause, ("env.final_observation=info",))
    if recipe.final_observation == "previous" and recipe.is_a_tensor_env():
        cause = "A TensorEnv always has its last observations, so env.final_observation would have no effect."
        yield Problem(cause, ("env.final_observation=info",))
    if recipe.num_envs > _MOST_INSTANCES and not recipe.batched:
        cause = f"env.num_envs={recipe.num_envs} is above the limit of {_MOST_INSTANCES:,} separate instances."
        yield Problem(f"{cause} For more, use a batched env.", ("env.num_envs=8",))
    for key in recipe.info.keys() & _BUILT_IN_METRICS:
        yield Problem(f"env.info.{key} would overwrite episode/{key}. Give that entry of the info another name.")
    if agent and recipe.action_mask and not agent.cls.takes_masks:
        yield Problem(f"{agent} does not take action masks.", ("env.action_mask=false",))
    if agent and evaluation["stochastic"] and Trait.STOCHASTIC_POLICY not in agent.cls.offers:
        cause = f"eval.stochastic=true needs a stochastic policy, which rules out {agent}."
        yield Problem(cause, ("eval.stochastic=false",))
    if not evaluation["episodes"]:
        for key in _NEED_EPISODES:
            if evaluation.get(key) != catalog.root()["eval"][key]:
                yield Problem(f"eval.{key} has no effect without evaluation.", (override("eval.episodes", 20),))
    for name, changes in (evaluation["envs"] or {}).items():
        section = {key: value for key, value in (env | changes).items() if key != "_target_"}
        values, problems = schema.validate(locate(env["_target_"]), section, f"eval.envs.{name}.", "the env")
        changes |= {key: values[key] for key in changes if key in values}
        yield from problems


def action_problems(config: Config, spaces: Spaces, is_new: bool) -> Iterator[Problem]:
    """Yield the problems with `env.action_limit`, or with its absence.

    Exploration noise scales with the action range, so bounds that are only a safety limit would make it far too large.
    """
    if limit := config["env"].get("action_limit"):
        boxes = spaces.action_boxes()
        if not boxes:
            yield Problem("env.action_limit needs continuous actions.", ("env.action_limit=null",))
        elif limit != "bounds" and all(np.abs([box.low, box.high]).max() < 0.999 * limit for box in boxes):
            cause = f"env.action_limit={limit:g} has no effect, since the env's own bounds are narrower."
            yield Problem(cause, ("env.action_limit=null",))
    elif is_new and not config["dataset"] and (bounds := wide_bounds(spaces)):
        cause = (
            f"The env's actions reach from far below 0 up to {max(bounds):g}, and exploration would use all of that. "
            "If that range is meant, set env.action_limit=bounds. If it is only a safety limit, give the "
            "size of a large action."
        )
        yield Problem(cause, ("env.action_limit=1",))


def unknown_part_problems(config: Config, spaces: Spaces) -> Iterator[Problem]:
    """Yield a problem if a simulator's observation has a part that may be privileged, whatever its name."""
    known, parts = locate(config["env"]["_target_"]).known_parts, parts_of(spaces)
    if known and (others := [key for key in parts if key not in known]):
        for_the_actor = [key for key in parts if key in known and key not in PRIVILEGED]
        cause = f"The observation has {', '.join(others)}, which may be meant only for the critic."
        yield Problem(cause, (override("network.actor_inputs", for_the_actor or "all"),))


def wide_bounds(spaces: Spaces) -> list[float]:
    """Return the upper bounds of actions whose range is so wide on both sides of 0 that it may be a safety limit."""
    boxes = spaces.action_boxes()
    return [float(high) for box in boxes for high in box.high[box.low <= -_WIDE] if _WIDE <= high < HUGE]


def instance_problems(config: Config, spaces: Spaces) -> Iterator[Problem]:
    """Yield the problems that show only when the envs are made: mismatched spaces, and instances that interfere."""
    for prefix, recipe in evaluation_envs(config).items():
        try:
            if prefix and isinstance(recipe, MultiAgentEnv):
                roster_of(config, recipe.spaces()).require_same_agents(roster_of(config, spaces), "The policy")
            elif prefix:
                require_same_spaces(spaces, recipe)
        except ConfigError as error:
            yield Problem(f"eval.envs.{prefix[:-1]}: {error}")
    recipe, evaluation = make_env(config), config["eval"]
    training = 0 if config["dataset"] else 1 if recipe.batched else recipe.num_envs
    at_once = training + bool(evaluation["episodes"] and 0 < evaluation["every"] < config["steps"])
    alone = ("env.num_envs=1", "eval.every=0") if training > 1 else ("eval.every=0",)
    if recipe.exclusive and at_once < 2:
        return
    match _trouble(json.dumps(config["env"])):
        case None:
            pass
        case "second":
            yield Problem(f"A second {recipe.id} cannot be made while one is open.", ("env.exclusive=true", *alone))
        case "shared":
            cause = f"Two instances of {recipe.id} in one process disturb each other, so they share some state."
            fix = ("env.exclusive=true", "env.workers=0") if recipe.workers else ("env.exclusive=true",)
            yield Problem(cause, fix)
        case failure:
            cause = f"A second {recipe.id} cannot be made while one is open, even in another process: {failure}."
            yield Problem(cause, alone)


@functools.cache  # The runs of a sweep mostly share their env.
def _trouble(env: str) -> str | None:
    recipe = make_env({"env": json.loads(env)})
    if not recipe.exclusive:
        return isolation_check.trouble_in_one_process(recipe)
    try:
        with closing(recipe.vector([0])), closing(recipe.vector([1])):
            return None
    except LongreinError as error:
        return str(error)


def spaces_of(config: Mapping[str, Any]) -> Spaces:
    known = _KNOWN_SPACES.get({})
    if (key := json.dumps([config["env"], central_critic(config)])) not in known:
        known[key] = make_env(config).spaces(training_seed(config))
    return known[key]


def shows_large_images(config: Mapping[str, Any]) -> bool:
    """Return whether an unchecked config's env gives large images. Errors are left for the check to report."""
    try:
        options = secrets.reveal(dict(config["env"]))
        target = options.pop("_target_")
        values, problems = schema.validate(locate(target), options, "env.", "the env")
        without_state = {**config, "env": {"_target_": target, **values}, "network": {}}
        return not problems and spaces_of(without_state).has_large_images()
    except (LongreinError, ImportError, AttributeError, LookupError, TypeError, ValueError):
        return False


@contextmanager
def remembering_spaces() -> Iterator[None]:
    """Cache each env's spaces within the block. The runs of a sweep mostly share their env, which is then made once."""
    token = _KNOWN_SPACES.set(_KNOWN_SPACES.get({}))
    try:
        yield
    finally:
        _KNOWN_SPACES.reset(token)


def require_same_spaces(spaces: Spaces, recipe: GymEnv, may_show_more: bool = False) -> None:
    other = recipe.spaces()
    if may_show_more and (parts := parts_of(spaces)) and set(parts) < set(parts_of(other)):
        other = Views.of(other, {"actor_inputs": parts}).actor
    if not same_space(spaces.layout, other.layout, bounds=False):
        raise ConfigError(
            f"The policy takes {spaces.plain.observation}, but {recipe.id} shows {other.plain.observation}."
        )
    if tree.names(spaces.layout) != tree.names(other.layout):
        raise ConfigError(f"{recipe.id} has the parts of its observation in another order than the policy takes.")
    if not same_space(spaces.action_layout, other.action_layout, bounds=True):
        raise ConfigError(f"The policy gives {spaces.own_action}, but {recipe.id} takes {other.own_action}.")
