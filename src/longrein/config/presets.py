"""Choosing the preset for an agent and an env, whose config files may build on others."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from longrein.config import catalog

NONE = "_none"  # No preset has this name, and the group is optional.


def lineage(defaults: Sequence[Any], group: str) -> list[str]:
    """Return the names of a group's files in Hydra's defaults list, in reverse order of merging."""
    paths = map(_path, reversed(defaults))
    return [path.removeprefix(f"{group}/") for path in paths if path.startswith(f"{group}/")]


def inherited(defaults: Sequence[Any], exists: Callable[[str], bool]) -> str | None:
    """Return the preset of the nearest agent and env in their lineages that have one."""
    names = (f"{agent}_{env}" for agent in lineage(defaults, "agent") for env in lineage(defaults, "env"))
    return next(filter(exists, names), None)


def with_own_files_last(defaults: Sequence[Any]) -> list[Any]:
    """Reorder the defaults so that a file that builds on a preset's agent or env is merged after that preset."""
    ordered, lineages = list(defaults), {group: lineage(defaults, group) for group in ("agent", "env")}
    for preset in reversed(lineage(defaults, "tuned")):
        later = set()
        for group, names in lineages.items():
            fitting = [
                name
                for name in names
                if (preset.startswith(f"{name}_") if group == "agent" else preset.endswith(f"_{name}"))
            ]
            if fitting:
                later |= {f"{group}/{name}" for name in names[: names.index(max(fitting, key=len))]}
        end = [_path(entry) for entry in ordered].index(f"tuned/{preset}") + 1
        ordered[:end] = sorted(ordered[:end], key=lambda entry, later=later: _path(entry) in later)  # type: ignore[misc]
    return ordered


def describe(config: Mapping[str, Any]) -> str:
    """Return a line that names the run's preset, and any preset for the same env id under another `env` option."""
    groups = config["groups"]
    taken = groups.get("tuned")
    line = f"Preset: {taken} (tuned=null takes none)." if taken else "Preset: none."
    presets = catalog.options("tuned")
    for env in catalog.options("env"):
        for agent in (groups["agent"], *groups.get("agent_builds_on", ())):
            name = f"{agent}_{env}"
            if env != groups["env"] and name != taken and name in presets:
                values = catalog.read("env", env)
                other = values.get("env", values)
                if other.get("id") == config["env"]["id"].rpartition(":")[2] and _same_view(other, config["env"]):
                    return f"{line} {config['env']['id']} has the preset {name}: write env={env} to take it."
    return line


def _same_view(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """Whether both envs, or neither, hide part of the observation. CartPole without velocities has CartPole's id."""
    return ("tasks.Keep" in str(first.get("wrappers"))) == ("tasks.Keep" in str(second.get("wrappers")))


def _path(entry: Any) -> str:
    return entry.config_path.removesuffix(".yaml")
