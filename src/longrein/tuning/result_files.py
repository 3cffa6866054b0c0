"""Writing a study's best values and its winner's preset, without replacing a file that the user added or edited."""

import hashlib
import logging
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import MISSING, DictConfig, OmegaConf

from longrein.config.compose import Composer, as_data
from longrein.config.overrides import key_of, written
from longrein.errors import ConfigError
from longrein.launch.planning import Planner
from longrein.runs import forking
from longrein.store import files
from longrein.store.config_values import differences
from longrein.store.directory import RunDirectory
from longrein.store.secrets import has_password, redact_argument
from longrein.store.study_record import StudyRecord, Trial
from longrein.tuning.space import Space

log = logging.getLogger(__name__)

_SINGLE, _LISTS = ("agent", "env", "network", "exploration", "buffer"), ("reward_signal", "hook")
_NOT_OF_A_METHOD = ("hydra", "seed", "logger", "launcher", "cases", "groups")

_SEED = "@seed@"  # stands for a script's argument


def write_best(root: Path, record: StudyRecord, winner: Trial) -> None:
    """Write `optimization_results.yaml`, as Hydra's Optuna plugin does."""
    # `winner.params` would have null, lists and quoted text in Optuna's form, and not as the runs got them.
    parsed = OverridesParser.create().parse_overrides(winner.overrides)
    params = {item.get_key_element(): item.value() for item in parsed}
    best = {"name": "optuna", "best_params": params, "best_value": winner.values[-1]}
    _write(root, record, "optimization_results.yaml", yaml.safe_dump(best, sort_keys=False))


def write_preset(planner: Planner, space: Space, record: StudyRecord, winner: Trial) -> str:
    """Write the winner's preset, and return the command that trains with it.

    The preset selects the winner's group options, extends any `tuned` preset that the winner used, and holds the values
    that differ from those. Settings that only served the search are left out.
    """
    composer = planner.composer
    given = [*space.kept(winner.overrides), *space.fixed, *winner.overrides]
    overrides = [item for item in given if key_of(item) != "launcher"]
    won = composer.loader.load_sweep_config(planner.master, overrides)
    chosen = [path.split("/", 1) for path in composer.loader.chosen()]
    groups: dict[str, Any] = {group: name for group, name in chosen if group in _SINGLE}
    groups |= {each: [name for group, name in chosen if group == each] for each in _LISTS}
    before = won.hydra.runtime.choices.get("tuned")
    typed = [f"{group}={written(name)}" for group, name in (groups | {"tuned": before}).items()]
    plain = Composer(typed, composer.config_dirs, composer.config_name).compose()
    if not won.eval.every and not space.sets("eval.every"):  # `sweep=tune` turns it off only to save time.
        won.eval.every = plain.eval.every
    values = _changes(*(_method(OmegaConf.to_container(config)) for config in (plain, won)))
    name = f"{before}_winner" if before and "winner" in before else "winner"
    picks = [{f"override /{group}": option} for group, option in groups.items()]
    defaults = [*filter(None, [before]), "_self_", *picks]
    if lost := _lost(composer, name, _as_a_file(defaults, values), won):
        log.warning(f"No preset is written, since it could not give the winner's {lost}. Use its run's config instead.")
        return shlex.join(["longrein", "train", "-cd", str(planner.root / winner.runs[0]), "-cn", "config"])
    content = _as_a_file(defaults, _without_passwords(values))
    file = _write(planner.root, record, f"conf/tuned/{name}.yaml", content)
    flags = [word for each in [*composer.config_dirs, planner.root / "conf"] for word in ("-cd", str(each))]
    if composer.config_name != "config":
        flags += ["-cn", composer.config_name]
    return shlex.join(["longrein", "train", *flags, f"tuned={file.stem}"])


def write_schedule(planner: Planner, space: Space, record: StudyRecord, winner: Trial) -> str:
    """Write the settings that a population's winner had from each step on, and a script that trains with them."""
    stages, composer = record.lineage(winner), planner.composer
    schedule = [{"from_step": each.first_step, "settings": each.overrides} for each in stages]
    _write(planner.root, record, "schedule.yaml", yaml.safe_dump(schedule, sort_keys=False))
    flags = [word for each in composer.config_dirs for word in ("-cd", str(each))]
    flags += [] if composer.config_name == "config" else ["-cn", composer.config_name]
    shared = [redact_argument(item) for item in space.fixed if key_of(item) not in ("launcher", "sweep")]
    forks = [fork | {"before": []} for fork in RunDirectory(planner.root / winner.runs[0]).record().get("forks", ())]
    train = ["longrein", "train", *flags, *shared, *stages[0].overrides, *forking.first_stage(forks), f"seed={_SEED}"]
    train.append(f"hydra.run.dir=winner/.stages/{_SEED}/0" if forks else f"hydra.run.dir=winner/{_SEED}")
    commands = [train, *forking.commands(forks, f"winner/.stages/{_SEED}", f"winner/{_SEED}")]
    script = "\n".join(["#!/bin/sh", "set -e", *map(shlex.join, commands), ""]).replace(_SEED, '"${1:-0}"')
    return shlex.join(["sh", str(_write(planner.root, record, "schedule.sh", script)), "SEED"])


def _as_a_file(defaults: Sequence[Any], values: dict[str, Any]) -> str:
    return f"# @package _global_\n# The winner of a study.\n{OmegaConf.to_yaml({'defaults': defaults} | values)}"


def _lost(composer: Composer, name: str, content: str, won: DictConfig) -> str:
    """Return, as text, the keys for which a preset with this content does not give the winner's values."""
    with tempfile.TemporaryDirectory() as folder:
        files.make_folder(Path(folder, "tuned"))
        files.write_text(Path(folder, f"tuned/{name}.yaml"), content)
        try:
            again = Composer([f"tuned={name}"], [*composer.config_dirs, Path(folder)], composer.config_name).compose()
            return ", ".join(key for key, _, _ in differences(_method(as_data(won)), _method(as_data(again))))
        except ConfigError as error:
            return f"config ({error})"


def _without_passwords(value: Any) -> Any:
    """Mark each value that has a password as missing, so that whoever uses the preset must give it again."""
    if isinstance(value, dict):
        return {key: _without_passwords(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_passwords, value))
    return MISSING if isinstance(value, str) and has_password(value) else value


def _method(config: Any) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key not in _NOT_OF_A_METHOD}


def _changes(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """Return the entries of `new` that are absent or different in `old`. Reprs are compared, since `1 == True`."""
    changed = {}
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            if inner := _changes(old[key], value):
                changed[key] = inner
        elif key not in old or repr(old[key]) != repr(value):
            changed[key] = value
    return changed


def _write(root: Path, record: StudyRecord, name: str, text: str) -> Path:
    """Write the file `name`, or one with a number after that name if the user has put something else there."""
    digest = hashlib.sha256(text.encode()).hexdigest()

    def is_ours(path: Path) -> bool:
        if not path.is_file():
            return not path.exists() and not path.is_symlink()
        found = hashlib.sha256(path.read_bytes()).hexdigest()
        return found in (digest, record.written.get(str(path.relative_to(root))))

    path = next(filter(is_ours, files.numbered_names(root / name)))
    if path != root / name:
        log.warning(f"{root / name} is not as this study recorded it, so it is left alone. See {path.name} beside it.")
    files.make_folder(path.parent)
    files.write_text(path, text)
    record.written[str(path.relative_to(root))] = digest
    record.write(root)
    return path
