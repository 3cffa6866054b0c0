"""The check that a changed setting has an effect, made by training a miniature of the experiment with other values.

The miniature has the run's components and spaces, narrow networks, and random experience. A setting has no effect if no
other value of it changes a weight, an output of the policy or an action.
"""

import copy
import hashlib
import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, suppress
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from longrein import loop
from longrein.actor import Player
from longrein.assembly import building, schema
from longrein.assembly.components import has_several_agents, summed_infos
from longrein.assembly.problems import Problem, override
from longrein.assembly.stand_ins import AgentsStandIn, StandIn, observations
from longrein.core import randomness, schedules, tree
from longrein.core.settings import Config
from longrein.core.spaces import Spaces
from longrein.quiet import quietly
from longrein.reward_signals import Cost
from longrein.store import migrations
from longrein.store.user_code import is_stock, locate


class _Scale(NamedTuple):
    steps: int
    batch_size: int
    lr: float
    seed: int
    hurries_own_work: bool  # whether intervals that a user's class adds are shortened, like the built-in ones


# Nearly every effect shows in the quick trial. The thorough one is for rare effects, such as a tie-break's.
_QUICK, _THOROUGH = _Scale(24, 8, 0.01, 0, True), _Scale(144, 32, 0.1, 1, False)
_EXTREMES = (1, 2, 0, 1e-6, 0.5, 1e3, -1e3, "none", "flat")
_known_effects: dict[tuple[Any, ...], bool] = {}  # a cache, since a sweep's runs mostly need the same trials


def idle_settings(config: Config, changed: Collection[str], spaces: Spaces) -> Iterator[Problem]:
    """Yield a problem for each `changed` key of a checked config that is off its default but has no effect."""
    sizes, trials = _sizes(config, _QUICK), _Trials(config, spaces)
    for owner, section in migrations.components(dict(config)):
        if owner.startswith("logger") or section.get("strength") == 0:  # Strength 0 switches a signal off.
            continue
        for name, option in _stock_options(owner, section["_target_"]).items():
            key, value = f"{owner}.{name}", section[name]
            is_in_question = key in changed and key not in sizes and _is_a_changed_scalar(value, option.default)
            if is_in_question and not trials.has_effect(key, _other_values(value, option)):
                cause = f"{override(key, value)} would have no effect on {_described(config)}."
                yield Problem(f"{cause} Leave it out.", (override(key, option.default),), is_idle=True)


def _stock_options(owner: str, target: str) -> dict[str, schema.Option]:
    """Return the built-in options to judge. Those that a user's class adds may act only late in a run."""
    cls = locate(target)
    stock = next(base for base in cls.__mro__ if is_stock(base.__module__))
    options = {name: option for name, option in schema.options_of(cls).items() if name in schema.options_of(stock)}
    judged = {"images"} if owner == "env" else options.keys() - set(cls.options_about_the_env)
    return {name: option for name, option in options.items() if name in judged}


def _is_a_changed_scalar(value: Any, default: Any) -> bool:
    return not isinstance(value, (list, dict)) and default is not schema.REQUIRED and value != default


def _other_values(value: Any, option: schema.Option) -> list[Any]:
    """Return the values to try instead: the default, and some extremes.

    The default alone is not enough, since a limit matters only once it is reached, and `auto` may choose the very value
    that was set.
    """
    others = [option.default, *(each for each in _EXTREMES if schema.is_valid(option, each))]
    if not schema.is_valid(option, 0.5):  # The option is a count, and a large one would only be slow.
        others = [each for each in others if each is option.default or each != 1e3]
    return [not value] if isinstance(value, bool) else [each for each in others if each != value]


class _Trials:
    """Trains the miniatures of one experiment. The unchanged miniature's outcome is reused for every setting."""

    def __init__(self, config: Config, spaces: Spaces) -> None:
        self._config, self._spaces = config, spaces
        self._own: dict[_Scale, str] = {}

    def has_effect(self, key: str, others: list[Any]) -> bool:
        miniature, spaces = _miniature(self._config, _QUICK), self._spaces
        targets = filter(None, (section["_target_"] for _, section in migrations.components(miniature)))
        classes = map(locate, targets)  # A notebook may have redefined a class under the same name.
        question = (key, json.dumps(_outline(miniature)), str(spaces.layout), str(spaces.own_action), *classes)
        if question not in _known_effects:
            with quietly():
                _known_effects[question] = any(self._differs(key, others, scale) for scale in (_QUICK, _THOROUGH))
        return _known_effects[question]

    def _differs(self, key: str, others: list[Any], scale: _Scale) -> bool:
        """Return whether another value changes the outcome. Failed trials are skipped; if all fail, assume it does."""
        miniature, compared = _miniature(self._config, scale), False
        with randomness.isolated(0, "caller"):
            try:
                self._own[scale] = self._own.get(scale) or _outcome(miniature, self._spaces)
            except Exception:
                return True
            for value in others:
                with suppress(Exception):
                    if _outcome(_with(miniature, {key: value}), self._spaces) != self._own[scale]:
                        return True
                    compared = True
        return not compared


def _sizes(config: Mapping[str, Any], scale: _Scale) -> dict[str, Any]:
    """Return the settings that make the miniature small and quick. They always have an effect, and are not judged."""
    network, agent = config["network"], config["agent"]
    span = network.get("memory_span", 1) if network.get("memory", "none") != "none" else 1
    costs = [name for name, each in config["reward_signal"].items() if issubclass(locate(each["_target_"]), Cost)]
    width = 4 * agent.get("attention_heads", 2)
    return {
        **{f"agent.{name}": agent.get(name) and [width] * len(agent[name]) for name in ("hidden", "critic_hidden")},
        "agent.lr": scale.lr,
        "agent.epochs": min(agent.get("epochs", 1), 2),
        "agent.batch_size": max(scale.batch_size // 2 // span, 1) * span,
        "agent.target_every": 4,
        "buffer.batch_size": max(scale.batch_size // span, 2) * span,
        "buffer.length": max(6, min(span, 24)),
        "buffer.episodes": 2,
        "buffer.capacity": 256,
        "buffer.warmup": 12,
        "buffer.train_every": 4,
        "buffer.updates": 1,
        "exploration.random_steps": 0,
        # The stand-in's episodes cost more than this, so the limit binds.
        **{f"reward_signal.{name}.limit": 1.0 for name in costs},
    }


def _miniature(config: Mapping[str, Any], scale: _Scale) -> Any:
    """Return the miniature's config. A user's hook may write files, so it stays only if it transforms observations."""
    hooks = {
        name: section
        for name, section in config["hook"].items()
        if is_stock(section["_target_"]) or locate(section["_target_"]).transforms_observations()
    }
    small = {name: config[name] for name in ("groups", "agent", "network", "exploration", "buffer", "reward_signal")}
    small |= {"hook": hooks, "dataset": config["dataset"], "init": None, "device": "cpu", "compile": False}
    small["deterministic"] = True
    small["env"] = {"_target_": "", "images": config["env"]["images"], "num_envs": min(config["env"]["num_envs"], 2)}
    if has_several_agents(config):
        small["env"] |= {"policies": config["env"]["policies"], "opponent": config["env"]["opponent"] and "self"}
        small["env"]["groups"], small["eval"] = None, {"opponents": []}
    sizes = _sizes(config, scale)
    for owner, section in migrations.components(small):
        intervals = [name for name in section if name.endswith(("_every", "_delay")) and type(section[name]) is int]
        if intervals and not scale.hurries_own_work:  # Frequent resets, say, would hide what other settings do.
            intervals = [name for name in intervals if name in _stock_options(owner, section["_target_"])]
        sizes = {f"{owner}.{name}": min(section[name], 2) for name in intervals} | sizes
        sizes = {f"{owner}.{name}": _unscheduled(value) for name, value in section.items()} | sizes
    steps = scale.steps // 6 if config["dataset"] else max(scale.steps, 4 * sizes["buffer.length"])
    return _with(small | {"seed": scale.seed, "steps": steps}, sizes)


def _unscheduled(value: Any) -> Any:
    """Replace a schedule by its value of largest size, since it might stay at 0 for all the miniature's few steps."""
    with suppress(ValueError):
        if isinstance(value, str) and value.endswith(")"):
            return max(schedules.parse(value).corners, key=abs)
    return value


def _with(config: Mapping[str, Any], values: Mapping[str, Any]) -> Any:
    """Return a copy of the config with these values set. Keys that it lacks are ignored."""
    changed = copy.deepcopy(dict(config))
    for owner, section in migrations.components(changed):
        section |= {name: values[f"{owner}.{name}"] for name in section if f"{owner}.{name}" in values}
    return changed


def _outcome(config: Config, spaces: Spaces) -> str:
    """Train the miniature, and return a hash of its weights, its actions and its policy's outputs."""
    digest = hashlib.sha256()
    env, keys = config["env"], list(summed_infos(config).values())
    single = StandIn(spaces, env["num_envs"], env["images"], keys)
    recipe = AgentsStandIn(spaces, env["num_envs"], env["opponent"], keys) if "policies" in env else single

    def note(module: Any, inputs: Any, output: Any) -> None:
        for leaf in tree.leaves(output):
            digest.update(leaf.detach().numpy().tobytes() if isinstance(leaf, Tensor) else b"")

    experiment = building.build(config, env=recipe, load_dataset=single.dataset)
    with closing(experiment.source):
        loop.train(experiment, lambda: experiment.clock.step < experiment.clock.total)
    if not experiment.updates:
        raise ValueError("the miniature never learned")
    if not all(tensor.isfinite().all() for tensor in experiment.learned_tensors().values()):
        raise ValueError("the miniature diverged, so every setting would give it the same weights")
    note(None, None, (*experiment.learned_tensors().values(),))
    for learner in experiment.learners.values():
        agent, seen = learner.agent, spaces if recipe is single else learner.buffer.context.spaces
        digest.update(learner.buffer.storage.columns["env_action"].tobytes())
        digest.update(repr(learner.exploration.state()).encode())
        for module in agent.policy.modules():
            module.register_forward_hook(note)
        with agent.policy.evaluating():
            observation = seen.with_every_action_legal(observations(seen.plain.layout, 4, np.random.default_rng(1)))
            Player(agent.context, agent.policy, experiment.hooks, 4).act(observation)
    return digest.hexdigest()


def _outline(value: Any) -> Any:
    """Replace every float other than 0 and 1 by 0.5, so that configs which differ only there share a cached result."""
    if isinstance(value, dict):
        return {key: _outline(item) for key, item in value.items()}
    return 0.5 if isinstance(value, float) and value not in (0, 1) else value


def _described(config: Config) -> str:
    groups = config["groups"]
    return f"agent={groups['agent']} with buffer={groups['buffer']}, on this env and with these other settings"
