"""The rules for which components go together, based on the traits that they need and offer."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from longrein.assembly import schema
from longrein.assembly.problems import Problem, override
from longrein.config import catalog
from longrein.core.traits import Trait
from longrein.store.user_code import locate

_STAND_IN_AGENTS = ("ppo", "dqn", "td3", "sac")
_DATA = (Trait.DATASET, Trait.DEMONSTRATIONS)
_UNLESS_A_HOOK = {
    Trait.RAW_OBSERVATIONS: lambda hook: hook.transforms_observations(),
    Trait.RAW_REWARDS: lambda hook: hook.changes_rewards,
}


@dataclass(frozen=True)
class Part:
    """The component chosen for a config group, with its options."""

    group: str
    name: str
    cls: Any
    options: dict[str, Any]

    @classmethod
    @functools.cache
    def shipped(cls, group: str, name: str) -> "Part":
        values = catalog.read(group, name)
        values = values if "_target_" in values else values.get(group) or values[name]
        target = locate(values["_target_"])
        defaults = {key: option.default for key, option in schema.options_of(target).items()}
        return cls(group, name, target, defaults | {k: v for k, v in values.items() if "${" not in str(v)})

    @property
    def all_options(self) -> dict[str, Any]:
        """The options, plus the defaults of those that only a base class takes, since its checks read them."""
        return schema.inherited_defaults(self.cls) | self.options

    @property
    def listed(self) -> bool:
        return self.group in ("reward_signal", "hook")

    @property
    def key(self) -> str:
        return f"{self.group}.{self.name}" if self.listed else self.group

    def __str__(self) -> str:
        return f"{self.group} {self.name}" if self.listed else f"{self.group}={self.name}"


@dataclass(frozen=True)
class Selection:
    """The choices of an experiment that affect compatibility. `action_kind` is None if the env could not be made."""

    agent: Part
    exploration: Part
    buffer: Part
    listed: tuple[Part, ...] = ()  # the network, reward signals and hooks
    action_kind: str | None = None
    dataset: bool = False

    @property
    def parts(self) -> tuple[Part, ...]:
        return (self.agent, self.exploration, self.buffer, *self.listed)

    @property
    def on_offer(self) -> set[Trait]:
        traits = {trait for part in self.parts for trait in part.cls.offers} | set(_DATA if self.dataset else ())
        return traits | {trait for trait in _UNLESS_A_HOOK if not self.spoiler(trait)}

    def spoiler(self, trait: Trait) -> Part | None:
        """Return the first hook that takes the trait away, if any."""
        hooks = (part for part in self.listed if part.group == "hook")
        return next((part for part in hooks if _UNLESS_A_HOOK[trait](part.cls)), None)

    def lacking(self, trait: Trait) -> Part:
        """Return the part to blame for a trait that is not on offer."""
        if trait in _UNLESS_A_HOOK:
            return self.spoiler(trait) or self.agent
        return {"buffer": self.buffer, "exploration": self.exploration}.get(trait.source, self.agent)

    def clashes(self) -> Iterator[tuple[Part, str]]:
        """Yield each clash as the part to replace and the reason. Only the env or a dataset rules out the agent."""
        on_offer = self.on_offer
        if self.dataset and (Trait.OFF_POLICY not in on_offer or Trait.FRESH_TRAJECTORIES in self.agent.cls.needs):
            yield self.agent, f"{self.agent} learns only from its own fresh experience, not from a dataset."
        for part in self.parts:
            if self.action_kind not in (None, *part.cls.action_kinds):
                kinds = " or ".join(part.cls.action_kinds)
                yield part, f"{part} takes {kinds} actions, but the env's are {self.action_kind}."
            for trait in part.cls.needs:
                if trait not in on_offer and trait not in _DATA:
                    other = self.lacking(trait)
                    blamed = other if part is self.agent else part
                    yield blamed, f"{part} needs {trait}, which rules out {other}."
            if part.group == "reward_signal" and part.cls.has_record() and (cause := self._unrecorded(part)):
                yield part, f"{part} records values as the envs are played, {cause}."

    def _unrecorded(self, signal: Part) -> str | None:
        """Return why some steps would lack a signal's recorded values or have wrong ones, or None if none would."""
        if self.dataset:
            return "so it cannot learn from a dataset"
        if self.buffer.options.get("demonstrations"):
            return "and the steps of buffer.demonstrations have none"
        if Trait.RELABELLED_GOALS in self.buffer.cls.offers and not signal.cls.ignores_goals:
            advice = "A signal whose values stay valid can set ignores_goals = True in its class"
            return f"and {self.buffer} cannot work them out again for another goal. {advice}"
        return None


def conflicts(selection: Selection) -> list[Problem]:
    """Return a problem for each conflict. Adding all their fixes to the command gives a valid experiment."""
    repaired = _repair(selection)
    swaps = {new.group: str(new) for old, new in zip(selection.parts, repaired.parts, strict=True) if new is not old}
    problems = []
    for part, cause in selection.clashes():
        if not part.listed:
            alone = part.group in swaps and part.group != "agent"
            problems.append(Problem(cause, (swaps[part.group],) if alone else tuple(swaps.values())))

    unwanted = [(part, cause) for part, cause in repaired.clashes() if part.listed]
    dropped = [part for part, _ in unwanted]
    for part, cause in unwanted:
        kept = [other.name for other in selection.listed if other.group == part.group and other not in dropped]
        if not kept and part.group != "hook":
            kept = ["extrinsic"]
        problems.append(Problem(cause, (override(part.group, kept),)))

    on_offer = repaired.on_offer
    for part in repaired.parts:
        needs: list[tuple[str | None, Trait]] = [(None, trait) for trait in part.cls.needs if trait in _DATA]
        for key, traits in part.cls.option_needs(part.all_options).items():
            needs += [(key, trait) for trait in (traits if isinstance(traits, tuple) else [traits])]
        for name, trait in needs:
            if trait in on_offer or part in dropped:
                continue
            if trait in _DATA:
                no_exploration = ("exploration=none",) if repaired.exploration.name != "none" else ()
                problems.append(Problem(f"{part} learns from {trait}.", ("dataset=PATH", *no_exploration)))
            else:
                key, default = f"{part.key}.{name}", schema.options_of(part.cls)[str(name)].default
                setting = override(key, part.options[str(name)])
                cause = f"{setting} needs {trait}, which rules out {repaired.lacking(trait)}."
                problems.append(Problem(cause, (override(key, default),)))
    return problems


def _repair(selection: Selection) -> Selection:
    """Return the selection with a clashing agent, exploration or buffer replaced by a built-in one that fits."""
    for group in ("agent", "exploration", "buffer"):
        if not _blames(selection, group):
            continue
        if group == "agent":
            names = list(_STAND_IN_AGENTS)
            if selection.dataset:
                names += ["iql", "bc"]
        else:
            usual = catalog.agent_choices(selection.agent.name).get(group)
            names = sorted(catalog.options(group), key=lambda name: (name != usual, name == "hindsight"))
        candidates = [replace(selection, **{group: Part.shipped(group, name)}) for name in names]  # type: ignore[arg-type]
        fitting = [candidate for candidate in candidates if not _blames(candidate, group)]
        selection = min(fitting, key=lambda candidate: len(list(candidate.clashes())), default=selection)
    return selection


def _blames(selection: Selection, group: str) -> bool:
    return any(part.group == group for part, _ in selection.clashes())
