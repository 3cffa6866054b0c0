"""Applying the options `--label`, `--baseline` and `--reference` to a report's groups."""

import math
from collections.abc import Sequence
from pathlib import Path

from longrein.errors import ConfigError
from longrein.report import reference_file
from longrein.report.grouping import Group, split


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
        return set(wanted.split()) <= has

    found = [group for group in groups if group.label == wanted] or list(filter(fits, groups))
    labels = "; ".join(dict.fromkeys(group.label for group in found or groups))
    if not found:
        raise ConfigError(f"No group is '{wanted}'. The groups: {labels}")
    if len({group.env for group in found}) < len(found):
        raise ConfigError(f"'{wanted}' fits several groups on one env. Name one of: {labels}")
    return found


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


def references(path: Path, groups: Sequence[Group]) -> dict[str, tuple[float, float]]:
    """Read the returns that score 0 and 1 on each env from a CSV file. An env's id stands for all its variants."""
    given = reference_file.read(path)
    names = {
        group.env: group.env if group.env in given else group.settings["env.id"] for group in groups if group.counted
    }
    if lacking := [env for env, name in names.items() if name not in given]:
        raise ConfigError(f"{path} has no row for {'; '.join(lacking)}.")
    return {env: given[name] for env, name in names.items()}
