"""The env spec that a dataset records, and the comparison of two envs' settings."""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

from gymnasium.envs.registration import EnvSpec, WrapperSpec

from longrein.core.ranges import from_recipe
from longrein.envs import registry
from longrein.envs.action_limit import with_action_limit
from longrein.envs.gym_env import GymEnv
from longrein.store import secrets
from longrein.store.config_values import text

_TIME_LIMIT = "gymnasium.wrappers:TimeLimit"


def recoverable(recipe: GymEnv) -> EnvSpec | None:
    """Return a spec from which `gymnasium.make` rebuilds the env, or None if none can be written as JSON."""
    if recipe.batched:
        return None
    spec = recipe.spec()
    if not recipe.exclusive:  # The env may come with wrappers of its own.
        with closing(GymEnv(id=recipe.id, kwargs=recipe.kwargs).make()) as bare:
            spec = bare.spec or spec
    wrappers = [
        WrapperSpec(each.func.__name__, _path(each.func), secrets.conceal(each.keywords))
        for each in map(from_recipe, recipe.wrappers)
    ]
    if recipe.max_episode_steps:
        wrappers.append(WrapperSpec("TimeLimit", _TIME_LIMIT, {"max_episode_steps": recipe.max_episode_steps}))
    spec = dataclasses.replace(
        spec,
        entry_point=_path(spec.entry_point),
        vector_entry_point=None,
        kwargs=secrets.conceal(spec.kwargs | recipe.kwargs),
        max_episode_steps=None if recipe.max_episode_steps else spec.max_episode_steps,
        additional_wrappers=(*spec.additional_wrappers, *wrappers),
    )
    try:
        spec.to_json()
    except (TypeError, ValueError):
        return None
    return None if "<" in str(spec.entry_point) else spec


def settings_of(spec: str) -> dict[str, Any]:
    """Convert a recorded JSON spec to the keys of an env's config."""
    data = json.loads(spec)
    added = data.get("additional_wrappers", ())
    wrappers = [{"_target_": each["entry_point"], **(each["kwargs"] or {})} for each in added]
    limit = data.get("max_episode_steps")
    if wrappers and wrappers[-1]["_target_"] == _TIME_LIMIT:
        limit = wrappers.pop()["max_episode_steps"]
    return {"id": data["id"], "kwargs": data.get("kwargs") or {}, "wrappers": wrappers, "max_episode_steps": limit}


def differences(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> Iterator[str]:
    """Yield the differences between two envs' configs, after filling in what the id's registration supplies."""
    names = [settings["id"].rpartition(":")[2] for settings in (theirs, ours)]
    if names[0] != names[1]:
        yield f"{theirs['id']}, not {ours['id']}"
        return
    registered = _registered(ours["id"])
    first, second = (_effective(settings, registered) for settings in (theirs, ours))
    for key in {**first, **second}:
        if first.get(key, "unset") != second.get(key, "unset"):
            yield f"{key}={first.get(key, 'unset')}, not {second.get(key, 'unset')}"
    if first["env.wrappers"] == second["env.wrappers"]:
        for recorded, given in zip(_wrappers(theirs), _wrappers(ours), strict=True):
            # A spec may also list a wrapper's defaults, so only the arguments that both sides give are compared.
            for name in sorted(recorded.keys() & given.keys() - {"_target_"}):
                if recorded[name] != given[name] and text(recorded[name]) != text(given[name]):
                    wrapper = given["_target_"].rpartition(".")[2]
                    yield f"{wrapper} with {name}={text(recorded[name])}, not {text(given[name])}"


def overrides_for(settings: Mapping[str, Any], kept: list[str] | None) -> list[str]:
    """Return the overrides that select this env. With `kept`, its observation is filtered to those keys."""
    registered = _registered(settings["id"])
    given = _effective(settings, registered).items() - _effective({}, registered).items()
    wrappers = list(settings["wrappers"])
    if kept:
        wrappers.append({"_target_": "gymnasium.wrappers.FilterObservation", "filter_keys": kept})
    changes = [f"{key}={value}" for key, value in sorted(given) if key != "env.wrappers"]
    if wrappers:
        changes.append(f"env.wrappers={text(_dotted(wrappers))}")
    return ["env=gym", f"env.id={settings['id']}", *changes]


def _effective(settings: Mapping[str, Any], registered: EnvSpec) -> dict[str, str]:
    kwargs = registered.kwargs | (settings.get("kwargs") or {})
    values = {f"env.kwargs.{key}": text(value) for key, value in kwargs.items() if key != "render_mode"}
    names = [each["_target_"].rpartition(".")[2] for each in _wrappers(settings)]
    limit = settings.get("max_episode_steps") or registered.max_episode_steps
    return values | {"env.max_episode_steps": text(limit), "env.wrappers": text(names)}


def _wrappers(settings: Mapping[str, Any]) -> list[dict[str, Any]]:
    return _dotted(with_action_limit(settings.get("wrappers", ()), settings.get("action_limit")))


def _dotted(wrappers: Any) -> list[dict[str, Any]]:
    mappings = [{"_target_": each} if isinstance(each, str) else each for each in wrappers]
    return [each | {"_target_": each["_target_"].replace(":", ".")} for each in mappings]


def _registered(id: str) -> EnvSpec:
    try:
        return registry.find(id.rpartition(":")[2])  # A stranger's file must not name a module to import.
    except Exception:
        return EnvSpec("Unregistered")


def _path(maker: Any) -> str:
    return maker if isinstance(maker, str) else f"{maker.__module__}:{getattr(maker, '__qualname__', '<unnamed>')}"
