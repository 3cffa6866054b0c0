"""Naming each group by what sets it apart, and applying the options `--label` and `--baseline`."""

import itertools
import math
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation

from longrein.errors import ConfigError
from longrein.report.grouping import CHOICES, CODE, Group, split, varying_keys
from longrein.tables import brief

_TASK = ("env.id", "env.kwargs.", "env.wrappers", "env.max_episode_steps")
_PER_ENV = ("env", "steps", "eval.", "dataset", "reward_signal.gail.dataset", "hook.teacher.run")
_FEW_KEYS = 2


def assign(groups: Sequence[Group]) -> list[Group]:
    """Give each group its `env` and its `label`, and return the groups with those of an env together."""
    _name_envs(groups)
    _name_groups(groups)
    return [group for on_env in split(groups, lambda group: group.env) for group in on_env]


def arrange(
    groups: Sequence[Group], labels: Sequence[Sequence[str]], baseline: str | None
) -> tuple[list[Group], list[Group]]:
    """Return the relabelled groups, and the baseline's groups. `baseline` may be an old name or a new one."""
    if baseline is None or baseline in [name for _, name in labels]:
        named = _relabel(groups, labels)
        return named, [group for group in named if group.label == baseline]
    chosen = _select(groups, baseline)
    return _relabel(groups, labels), chosen


def _select(groups: Sequence[Group], wanted: str) -> list[Group]:
    """Return the groups labelled `wanted`, or else those with all its `key=value` words. An env may have only one."""

    def fits(group: Group) -> bool:
        has = {*group.label.split(), *(f"{key}={value}" for key, value in group.settings.items())}
        return set(map(_comparable, wanted.split())) <= set(map(_comparable, has))

    found = [group for group in groups if group.label == wanted] or list(filter(fits, groups))
    labels = "; ".join(dict.fromkeys(group.label for group in found or groups))
    if not found:
        raise ConfigError(f"No group is '{wanted}'. The groups: {labels}")
    if len({group.env for group in found}) < len(found):
        raise ConfigError(f"'{wanted}' fits several groups on one env. Name one of: {labels}")
    return found


def _comparable(word: str) -> tuple[str, str | Decimal]:
    """Split `key=value` so that a number is the same however it is written, as 1e-3 and 0.001 are."""
    key, _, value = word.partition("=")
    try:
        number = Decimal(value)
    except InvalidOperation:
        return key, value
    return key, number if number.is_finite() else value


def _relabel(groups: Sequence[Group], labels: Sequence[Sequence[str]]) -> list[Group]:
    """Rename the groups that `labels` selects, and put them first on each env, in the order of `labels`."""
    named = [(group, name) for wanted, name in labels for group in _select(groups, wanted)]
    places = {id(group): place for place, (group, _) in enumerate(named)}
    for group, name in named:
        group.label = name
    if len(places) < len(named) or len({(group.env, group.label) for group in groups}) < len(groups):
        raise ConfigError("--label names a group twice, or gives two groups on one env the same name.")
    by_env = split(groups, lambda group: group.env)
    return [group for on_env in by_env for group in sorted(on_env, key=lambda each: places.get(id(each), math.inf))]


def _name_envs(groups: Sequence[Group]) -> None:
    for same_id in split(groups, lambda each: each.settings["env.id"]):
        keys = [key for key in varying_keys([each.settings for each in same_id]) if key.startswith(_TASK)]
        for each in same_id:
            details = [f"{key.split('.', 2)[-1]}={each.settings[key]}" for key in keys if key in each.settings]
            each.env = " ".join([each.settings["env.id"], *details])


def _name_groups(groups: Sequence[Group]) -> None:
    """Label each group with the overrides that the user typed differently for it.

    Differences that follow from those, such as a preset's values, are left out, so that one method has one label on
    every env. Further keys are added until the labels tell an env's groups apart.
    """
    by_env = split(groups, lambda each: each.env)
    within = list(dict.fromkeys(key for on_env in by_env for key in varying_keys([each.settings for each in on_env])))
    across = varying_keys([each.settings for each in groups])
    varying = {*within, *(key for key in across if not key.startswith(_PER_ENV))}
    keys = [key for key in dict.fromkeys(["agent", *(key for each in groups for key in each.typed)]) if key in varying]
    parts: dict[int, dict[str, str | None]] = {}
    for same_agent in split(groups, lambda each: each.settings["agent"]):
        untyped = {key: {each.settings.get(key) for each in same_agent if key not in each.typed} for key in keys}
        for each in same_agent:
            named = [key for key in keys if len(keys) <= _FEW_KEYS or key == "agent" or key in each.typed]
            agreed = [key for key in named if key in each.typed or len(untyped[key]) == 1]
            parts[id(each)] = {key: each.settings.get(key) if key in agreed else "preset" for key in named}

    for each in groups:
        parts[id(each)] |= {key: version for key, version in each.settings.items() if key.startswith(CODE)}

    def label(each: Group) -> str:
        words = [f"{key}={value}" for key, value in parts[id(each)].items() if value is not None]
        return " ".join(words) or f"agent={each.settings['agent']}"

    for on_env, key in itertools.product(by_env, sorted(within, key=lambda key: key not in CHOICES)):
        for namesakes in split(on_env, label):
            if len({each.settings.get(key) for each in namesakes}) > 1:
                for each in namesakes:
                    parts[id(each)][key] = each.settings.get(key)
    exact = [label(each) for each in groups]
    digits = next((n for n in range(3, 17) if len({brief(each, n) for each in exact}) == len(set(exact))), 17)
    for each, name in zip(groups, exact, strict=True):
        each.label = brief(name, digits)
