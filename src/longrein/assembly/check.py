"""The check of a config before a run starts, which reports all the problems that it finds together."""

import difflib
import functools
import importlib.util
import itertools
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, cast

import torch

from longrein import datasets
from longrein.agents import Agent
from longrein.assembly import course_check, effects, env_check, footprint, group_check, rank_check, schema
from longrein.assembly.compatibility import Part, Selection, conflicts
from longrein.assembly.components import (
    active_signals,
    config_of_group,
    context_of_group,
    make_agent,
    make_hooks,
    roster_of,
)
from longrein.assembly.devices import why_no_gpu
from longrein.assembly.footprint import memory_here
from longrein.assembly.problems import Problem, Refusal, override
from longrein.assembly.saved_policy import SavedPolicy
from longrein.buffers import Buffer
from longrein.buffers.storage import Storage
from longrein.config import catalog, passwords
from longrein.core import settings
from longrein.core.component import Context
from longrein.core.settings import Config
from longrein.core.views import PRIVILEGED, parts_of
from longrein.envs import GymEnv
from longrein.envs.multi_agent import MultiAgentEnv
from longrein.errors import LongreinError, missing_extra
from longrein.exploration import Exploration
from longrein.hooks import Hook
from longrein.loggers import Logger
from longrein.networks import Network
from longrein.networks.network import BATCH_NORMS
from longrein.networks.value_heads import needs_normalized_rewards
from longrein.reward_signals import Cost, Extrinsic, Info, RewardSignal
from longrein.store import secrets
from longrein.store.user_code import locate

_SINGLE: dict[str, type] = {
    "env": GymEnv,
    "agent": Agent,
    "exploration": Exploration,
    "buffer": Buffer,
    "network": Network,
}
_ONLINE_KEYS = ("buffer.capacity", "buffer.warmup", "buffer.train_every", "buffer.updates")
_LISTED = {"reward_signal": RewardSignal, "hook": Hook}


def check(
    config: dict[str, Any],
    typed: Collection[str] = (),
    remote: bool = False,
    memory: float | None = None,
    problems: Sequence[Problem] = (),
    in_own_files: Collection[str] = (),
    is_new: bool = False,
) -> Config:
    """Return the config with its defaults filled in, or raise a `Refusal` that lists its problems.

    `typed` are the keys set on the command line, and `in_own_files` those set in the user's files. A `remote` run is
    for another machine, with `memory` bytes. `problems` were found earlier. `is_new` means not yet stored.
    """
    checker = _Checker(secrets.reveal(config))
    checker.problems += problems
    memory = memory if remote else memory_here()
    checker.settings()
    if config.get("dataset"):
        checker.drop_what_acts(typed)
    env = checker.single("env")
    parts = checker.learning_parts()
    checker.loggers()
    if env and "id" in env.options:
        with checker.noting():
            checker.problems += env_check.setting_problems(checker.result, parts.agent)
            checker.problems += env_check.name_problems(checker.result)
            checker.problems += course_check.problems(checker.result)
    context, changed = checker.context(env), {*typed, *in_own_files}
    if env and issubclass(env.cls, MultiAgentEnv):
        checker.groups(parts, context, memory, changed, is_new)
    else:
        checker.problems += group_check.one_agent_problems(checker.result, parts.agent)
        checker.learner(parts, context, memory, is_new)
    checker.problems += rank_check.setting_problems(checker.result, remote)
    if context and not checker.problems and checker.result["processes"] > 1:
        with checker.noting():
            checker.problems += rank_check.part_problems(checker.result, context)
    if context and not checker.problems:
        checker.problems += env_check.instance_problems(checker.result, context.spaces)
    if context and not checker.problems:
        checker.problems += effects.idle_settings(checker.result, changed, context.spaces)
    if not remote:
        checker.device()
    checker.determinism(remote)
    if checker.problems:
        raise Refusal(checker.problems)
    return cast(Config, passwords.restore_references(checker.result, config))


def check_evaluation(config: dict[str, Any]) -> Config:
    """Check only what evaluating a saved policy needs, and return the config with `env` and `eval` filled in."""
    checker = _Checker(config)
    checker.settings()
    env, agent = checker.single("env"), locate(config["agent"]["_target_"])
    if env and not checker.problems:
        settings = checker.result | {"eval": checker.result["eval"] | {"episodes": 1}}
        checker.problems += env_check.setting_problems(settings, Part("agent", config["groups"]["agent"], agent, {}))
    if checker.problems:
        raise Refusal(checker.problems)
    return cast(Config, config | {key: checker.result[key] for key in ("env", "eval")})


@functools.cache
def _plain_network() -> dict[str, Any]:
    return catalog.read("network", "mlp") | schema.validate(Network, {}, "", "")[0]


def _add_to_the_list(cause: str, group: str, chosen: list[str], name: str) -> Problem:
    """Return a problem that is fixed by adding `name` to a group's list.

    The fix is given as an override only if all chosen entries are built in, since a user's file may define several.
    """
    if set(chosen) <= set(catalog.options(group)):
        return Problem(cause, (override(group, [*chosen, name]),))
    return Problem(f"{cause} Add {name} to the list {group}=[...].")


class _Parts(NamedTuple):
    """The parts of one learner. One that could not be imported is None."""

    agent: Part | None
    exploration: Part | None
    buffer: Part | None
    network: Part | None
    active: tuple[Part, ...]  # the network, the hooks, and the reward signals that have a strength


class _Checker:
    def __init__(self, config: dict[str, Any]) -> None:
        self.config = config
        self.result: Any = {"groups": config["groups"]}
        self.problems: list[Problem] = []

    def settings(self) -> None:
        nested = ("groups", *_SINGLE, "logger", *_LISTED, *settings.SECTIONS)
        top = {key: value for key, value in self.config.items() if key not in nested}
        self.result |= {key: top.pop(key) for key in self.config["groups"].get("own_keys", ()) if key in top}
        known = [*schema.options_of(settings.Top), *nested[1:]]
        for key in sorted(set(top) - set(known), key=str):
            self.problems.append(schema.unknown_key("", key, top.pop(key), known, "the config"))
        self.result |= self._validate(settings.Top, top, "", "the config")
        for name, section in settings.SECTIONS.items():
            values = self._mapping(name, self.config.get(name, {}))
            self.result[name] = self._validate(section, values, f"{name}.", name)

    def learning_parts(self) -> _Parts:
        agent, exploration, buffer, network = map(self.single, ("agent", "exploration", "buffer", "network"))
        listed = [*self.listed("reward_signal"), *self.listed("hook")]
        self.signals_present()
        self.support_fits_the_rewards()
        self.support_fits_the_costs()
        active = tuple(part for part in (network, *listed) if part and part.options.get("strength") != 0)
        return _Parts(agent, exploration, buffer, network, active)

    def learner(self, parts: _Parts, context: Context | None, memory: float | None, is_new: bool) -> None:
        """Check that a learner's parts fit each other, and the spaces of the context if the env could be made."""
        (agent, exploration, buffer, network, active), offline = parts, bool(self.config.get("dataset"))
        if agent and exploration and buffer:
            kind = context.spaces.actions.kind if context else None
            self.problems += conflicts(Selection(agent, exploration, buffer, active, kind, offline))
        if not context:
            return
        context = replace(context, sequences=Network.sequences(network.all_options) if network else None)
        self.problems += env_check.action_problems(self.result, context.spaces, is_new)
        if is_new and network:
            self.keeps_privileged_parts(network, context)
        for part in filter(None, (agent, exploration, buffer, *active)):
            self.options_together(part, context)
        for names in (self.result["dataset"], buffer and buffer.options.get("demonstrations")):
            with self.noting():
                datasets.require_fit(names or (), context.spaces)
        if buffer and not offline and not context.team:
            self.buffer_fits(buffer, context.num_envs, Storage.bytes_per_step(context.spaces), memory)
        self.problems += footprint.too_large([*filter(None, (agent, *active))], buffer, context, memory)
        if not self.problems:
            self.problems += footprint.oversized_networks(self.result, context, memory)
        if not self.problems:
            self.own_networks(context)

    def groups(
        self, parts: _Parts, context: Context | None, memory: float | None, changed: set[str], is_new: bool
    ) -> None:
        """Check the learner of each group of agents, with the settings that `env.groups` gives it."""
        every_part = [*filter(None, parts[:3]), *parts.active]
        self.problems += group_check.part_problems(self.result, every_part)
        if not context or self.problems:
            return
        with self.noting():
            roster = roster_of(self.result, context.spaces)
            self.problems += group_check.roster_problems(self.result, roster, every_part, changed)
            if parts.buffer:
                self.buffer_fits(parts.buffer, context.num_envs, footprint.bytes_per_joint_step(roster), memory)
            if not self.problems:
                for group in roster.groups:
                    own, keys = (
                        _Checker(config_of_group(self.result, group.name)),
                        group_check.own_keys(self.result, group),
                    )
                    own.result = own.config | {"groups": dict(own.config["groups"])}
                    own.learner(own.learning_parts(), context_of_group(context, roster, group), memory, is_new)
                    if keys and not own.problems:
                        own.problems += effects.idle_settings(own.result, keys, context.spaces)
                    group_check.keep_checked_values(self.result, group, own.result)
                    found = [group_check.about(problem, group, keys) for problem in own.problems]
                    self.problems += [problem for problem in found if problem not in self.problems]

    def single(self, group: str) -> Part | None:
        values = self._mapping(group, self.config.get(group, {}))
        name = self.config["groups"].get(group) or str(values.get("_target_")).rpartition(".")[2].lower()
        self.result["groups"][group] = name
        part = self._part(Part(group, name, _SINGLE.get(group, Logger), values))
        if part:
            self.result[group] = {"_target_": values["_target_"], **part.options}
        return part

    def loggers(self) -> None:
        """Check the loggers. With several, each has a section, and a key beside those goes to all that take it."""
        values = self._mapping("logger", self.config.get("logger", {}))
        sections = {name: each for name, each in values.items() if isinstance(each, dict) and "_target_" in each}
        if "_target_" in values or not sections:
            self.single("logger")
            return
        self.result["groups"]["logger"], self.result["logger"] = ",".join(sections), {}
        shared = {key: value for key, value in values.items() if key not in sections}
        untaken = dict(shared)
        for name, section in sections.items():
            if part := self._part(Part("logger", name, Logger, section)):
                taken = {key: value for key, value in shared.items() if key in schema.options_of(part.cls)}
                options = self._validate(part.cls, part.options | taken, "logger.", str(part))
                self.result["logger"][name] = {"_target_": section["_target_"], **options}
                untaken = {key: value for key, value in untaken.items() if key not in taken}
        known = [key for section in self.result["logger"].values() for key in section if key != "_target_"]
        self.problems += [schema.unknown_key("logger.", *item, known, "these loggers") for item in untaken.items()]

    def listed(self, group: str) -> list[Part]:
        self.result[group], parts = {}, []
        entries = self._mapping(group, self.config.get(group) or {})
        chosen = [name for name, values in entries.items() if isinstance(values, dict) and "_target_" in values]
        for name, values in entries.items():
            if name in chosen:
                if part := self._part(Part(group, name, _LISTED[group], values)):
                    self.result[group][name] = {"_target_": values["_target_"], **part.options}
                    parts.append(part)
            elif name in catalog.options(group):
                cause = f"{group}.{name} is configured, but not selected."
                self.problems.append(_add_to_the_list(cause, group, chosen, name))
            elif difflib.get_close_matches(name, chosen) or not isinstance(values, dict):
                self.problems.append(schema.unknown_key(f"{group}.", name, values, chosen, group))
            else:
                cause = f"{group}.{name} is configured, but not selected. Add it to the list {group}=[...]."
                if group == "reward_signal":
                    cause += f" For runs without it, sweep over {group}.{name}.strength, and include 0."
                self.problems.append(Problem(cause))
        return parts

    def signals_present(self) -> None:
        signals = self.result["reward_signal"]
        if not self.config.get("reward_signal"):
            self.problems.append(Problem("There is no reward signal.", ("reward_signal=[extrinsic]",)))
        elif signals and all(options.get("strength") == 0 for options in signals.values()):
            fix = override(f"reward_signal.{next(iter(signals))}.strength", 1)
            self.problems.append(Problem("There is no reward signal: every strength is 0.", (fix,)))
        elif signals and all(
            issubclass(locate(each["_target_"]), Cost) for each in active_signals(self.result).values()
        ):
            cause = "A cost needs a reward to be traded against."
            if "extrinsic" in signals:
                self.problems.append(Problem(cause, (override("reward_signal.extrinsic.strength", 1),)))
            else:
                self.problems.append(_add_to_the_list(cause, "reward_signal", list(signals), "extrinsic"))

    def support_fits_the_rewards(self) -> None:
        raw = [
            name
            for name, each in self.result["reward_signal"].items()
            if each.get("normalize") is False and issubclass(locate(each["_target_"]), (Extrinsic, Info))
        ]
        if raw and needs_normalized_rewards(self.result.get("agent", {})):
            cause = "A categorical head needs normalised rewards, or else agent.support=[LOWEST,HIGHEST]."
            self.problems.append(Problem(cause, (f"reward_signal.{raw[0]}.normalize=true",)))

    def support_fits_the_costs(self) -> None:
        support, signals = self.result.get("agent", {}).get("support"), active_signals(self.result)
        pairs = support if support and isinstance(support[0], list) else [support]
        for (name, options), pair in zip(signals.items(), itertools.cycle(pairs), strict=False):
            if pair and pair[0] >= 0 and issubclass(locate(options["_target_"]), Cost):
                cause = f"The head of {name} learns minus the cost, so its agent.support must reach below 0."
                self.problems.append(Problem(cause, ("agent.support=null",)))

    def drop_what_acts(self, typed: Collection[str]) -> None:
        """Switch exploration off for a run on a dataset, and report typed keys that matter only when acting."""
        for key in sorted(typed):
            chosen = key == "exploration" and self.config["groups"]["exploration"] != "none"
            if chosen or key.startswith("exploration.") or key in _ONLINE_KEYS:
                cause = f"{key} has no effect when learning from a dataset."
                problem = Problem(cause, ("exploration=none",)) if chosen else Problem(f"{cause} Leave it out.")
                self.problems.append(problem)
        self.config = self.config | {"exploration": {"_target_": "longrein.exploration.NoExploration"}}
        self.config["groups"] = self.result["groups"] = self.config["groups"] | {"exploration": "none"}

    def context(self, env: Part | None) -> Context | None:
        with self.noting():
            if env and "id" in env.options:
                known: dict[str, Any] = {"load_policy": SavedPolicy, "goals": env.cls(**env.options).goals}
                return Context(env_check.spaces_of(self.result), env.options["num_envs"], **known)
        return None

    def options_together(self, part: Part, context: Context) -> None:
        if part.options.keys() == schema.options_of(part.cls).keys():  # A missing option was already reported.
            with self.noting():
                sees_masks = part.group not in _LISTED or getattr(part.cls, "sees_masks", False)
                part_context = context if sees_masks else replace(context, spaces=context.spaces.plain)
                for cause, values in part.cls.option_conflicts(part.all_options, part_context):
                    fix = tuple(override(f"{part.key}.{name}", value) for name, value in values.items())
                    self.problems.append(Problem(f"{part}: {cause}.", fix))

    @contextmanager
    def noting(self) -> Iterator[None]:
        try:
            yield
        except LongreinError as error:
            self.problems.append(Problem(str(error)))

    def buffer_fits(self, buffer: Part, envs: int, bytes_per_step: float, available: float | None) -> None:
        key, steps = buffer.cls.planned_capacity(buffer.options, envs)
        needed = steps * bytes_per_step
        if available and needed > available:
            fitting = float(f"{buffer.options[key] * available / needed / 2:.0e}")
            cause = f"{buffer} needs {needed / 1e9:,.1f} GB of memory, and there are {available / 1e9:,.1f} GB."
            fix = override(f"buffer.{key}", int(fitting))
            if fitting < 8:
                cause = f"With env.num_envs={envs}, {cause}"
                fix = override("env.num_envs", max(int(float(f"{envs * available / needed / 2:.0e}")), 1))
            self.problems.append(Problem(cause, (fix,)))

    def keeps_privileged_parts(self, network: Part, context: Context) -> None:
        if "actor_inputs" not in network.options and set(parts_of(context.spaces)) & set(PRIVILEGED):
            cause = f"The observation has a privileged part, and {network.cls.__name__} cannot keep it from the actor."
            self.problems.append(Problem(f"{cause} Have its constructor take **kwargs, and pass them on."))
        if network.options.get("actor_inputs") is None:
            self.problems += env_check.unknown_part_problems(self.result, context.spaces)

    def own_networks(self, context: Context) -> None:
        """Build the agent if it has a custom network or optimiser, since only that shows whether they work with it."""
        config = self.result
        if config["network"].get("norm") in BATCH_NORMS and config["buffer"].get("batch_size") == 1:
            self.problems.append(Problem("A batch norm needs more than one sample.", ("buffer.batch_size=256",)))
        if config["network"] != _plain_network() or config["agent"].get("optimizer"):
            with self.noting():
                make_agent(config, make_hooks(config["hook"], context)[1])

    def device(self) -> None:
        name, count = self.result["device"], torch.cuda.device_count()
        if name.startswith("cuda") and int(name.partition(":")[2] or 0) >= count:
            cause = f"device={name}, but PyTorch sees {count} GPUs here."
            if not count:
                cause += f" If there is one, {why_no_gpu()}"
            self.problems.append(Problem(cause, ("device=auto",)))

    def determinism(self, remote: bool) -> None:
        name = self.result.get("device")
        has_no_gpu = name == "cpu" or (name == "auto" and not remote and not torch.cuda.is_available())
        if has_no_gpu and self.result.get("deterministic") is False:
            cause = "deterministic=false would have no effect, since it concerns only a GPU."
            self.problems.append(Problem(cause, ("deterministic=true",)))

    def _part(self, blank: Part) -> Part | None:
        """Import a component's class and validate its options. `blank` holds the base class and the raw values."""
        values = dict(blank.options)
        target = values.pop("_target_", None)
        if target is None:
            self.problems.append(Problem(f"{blank} has no _target_ that names its class."))
            return None
        try:
            cls = locate(target)
        except (ImportError, AttributeError, ValueError, TypeError) as error:
            advice = "Its module must be installed, or lie in the working directory, on PYTHONPATH or, for a new run, "
            advice += "in a --config-dir."
            self.problems.append(Problem(f"{blank.key}._target_={target} cannot be imported: {error}. {advice}"))
            return None
        if not (isinstance(cls, type) and issubclass(cls, blank.cls)):
            base = f"{blank.cls.__module__.rpartition('.')[0]}.{blank.cls.__name__}"
            self.problems.append(Problem(f"{blank.key}._target_={target} must be a subclass of {base}."))
            return None
        if missing := sorted(getattr(cls, "__abstractmethods__", ())):
            self.problems.append(Problem(f"{blank.key}._target_={target} must define {', '.join(missing)}."))
        if (extra := getattr(cls, "extra", None)) and importlib.util.find_spec(extra) is None:
            self.problems.append(Problem(missing_extra(str(blank), extra)))
        return Part(blank.group, blank.name, cls, self._validate(cls, values, f"{blank.key}.", str(blank)))

    def _validate(self, cls: type, values: dict[str, Any], prefix: str, owner: str) -> dict[str, Any]:
        result, problems = schema.validate(cls, values, prefix, owner)
        self.problems += problems
        return result

    def _mapping(self, key: str, values: Any) -> dict[str, Any]:
        if isinstance(values, dict):
            return values
        self.problems.append(Problem(f"{override(key, values)}: {key} holds keys, so write {key}.KEY=VALUE."))
        return {}
