"""A study's winner as a preset file."""

import logging
import shlex
from collections.abc import Sequence
from typing import Any

import yaml
from omegaconf import OmegaConf

from longrein.config.compose import Composer, as_data
from longrein.config.overrides import key_of, written
from longrein.errors import ConfigError
from longrein.launch.planning import Planner
from longrein.store import files
from longrein.store.differences import differences

log = logging.getLogger(__name__)

_SINGLE, _LISTS = ("agent", "env", "network", "exploration", "buffer"), ("reward_signal", "hook")
_NOT_OF_A_METHOD = ("hydra", "seed", "logger", "launcher", "cases", "groups")


def write(planner: Planner, overrides: Sequence[str]) -> str:
    """It names the winner's options, builds on the preset that it had, and holds whatever differs from those.
    Returns the command that uses it."""
    composer, folder = planner.composer, planner.root / "conf"
    won = composer.loader.load_sweep_config(planner.master, [item for item in overrides if key_of(item) != "launcher"])
    chosen = [path.split("/", 1) for path in composer.loader.chosen()]
    groups: dict[str, Any] = {group: name for group, name in chosen if group in _SINGLE}
    groups |= {each: [name for group, name in chosen if group == each] for each in _LISTS}
    before = won.hydra.runtime.choices.get("tuned")
    typed = [f"{group}={written(name)}" for group, name in (groups | {"tuned": before}).items()]
    plain = Composer(typed, composer.config_dirs, composer.config_name).compose()
    values = _changes(*(_method(OmegaConf.to_container(config)) for config in (plain, won)))
    name = f"{before}_winner" if before and before.endswith("winner") else "winner"
    defaults = [
        *filter(None, [before]),
        "_self_",
        *({f"override /{group}": option} for group, option in groups.items()),
    ]
    files.make_folder(folder / "tuned")
    content = yaml.safe_dump({"defaults": defaults} | values, sort_keys=False, allow_unicode=True)
    files.write_text(folder / f"tuned/{name}.yaml", f"# @package _global_\n# The winner of a study.\n{content}")

    folders = [*composer.config_dirs, folder]
    try:
        again = as_data(Composer([f"tuned={name}"], folders, composer.config_name).compose())
        lost = ", ".join(key for key, _, _ in differences(_method(as_data(won)), _method(again)))
    except ConfigError as error:
        lost = str(error)
    if lost:
        log.warning(f"The preset does not give the winner's config in full: {lost}")
    flags = [word for each in folders for word in ("-cd", str(each))]
    flags += ["-cn", composer.config_name] * (composer.config_name != "config")
    return shlex.join(["longrein", "train", *flags, f"tuned={name}"])


def _method(config: Any) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key not in _NOT_OF_A_METHOD}


def _changes(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    changed = {key: value for key, value in new.items() if key not in old or old[key] != value}
    return {
        key: _changes(old[key], value) if isinstance(value, dict) and isinstance(old.get(key), dict) else value
        for key, value in changed.items()
    }
