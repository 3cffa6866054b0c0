"""A report's tables of the settings that differ between groups, whether they were typed or came from a preset."""

from collections.abc import Sequence

from longrein.report.grouping import Group, split
from longrein.report.results import Section
from longrein.tables import Table, brief

_ABSENT = "-"


def differing(groups: Sequence[Group]) -> list[Section]:
    """Return a table of differing settings for each env. The CSV data also has those that differ only between envs."""
    sections = []
    for on_env in split(groups, lambda group: group.env):
        if keys := _keys(on_env):
            grid = [["Key", *(group.label for group in on_env)]]
            grid += [[key, *(brief(_value(group, key), 6) for group in on_env)] for key in keys]
            if len(on_env) > max(len(keys), 4):
                grid = [list(line) for line in zip(["Group", *grid[0][1:]], *grid[1:], strict=True)]
            about = f"The groups differ in {len(keys)} of their config's values."
            sections.append(Section("settings", f"Settings on {on_env[0].env}", about, Table(grid[0], grid[1:])))
    keys = _keys(groups)
    rows = [[group.env, group.label, key, _value(group, key)] for group in groups for key in keys]
    data = Table(["env", "group", "key", "value"], [row for row in rows if row[-1] != _ABSENT])
    return [*sections, Section("settings", "", "", None, data)] if keys else []


def _keys(groups: Sequence[Group]) -> list[str]:
    keys = dict.fromkeys(key for group in groups for key in group.runs[0].settings if not key.startswith("logger."))
    varying = [key for key in keys if len({_value(group, key) for group in groups}) > 1]
    return [key for key in varying if key.removesuffix("._target_") not in {*varying} - {key}]


def _value(group: Group, key: str) -> str:
    """Return the key's values in the group, joined by slashes. Its runs may differ in settings such as the device."""
    return " / ".join(sorted({run.settings.get(key, _ABSENT) for run in group.runs}))
