"""Making a new run that goes on from another's checkpoint, with changed settings."""

import copy
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from longrein.assembly import building
from longrein.assembly.stand_ins import stand_in_for
from longrein.assembly.stored import config_of
from longrein.config.overrides import key_of, written
from longrein.core import randomness, world
from longrein.core.settings import Config
from longrein.core.state.rebasing import ConflictError, rebased
from longrein.core.world import World
from longrein.errors import ConfigError
from longrein.loop import Experiment
from longrein.runs import console, exactness, resuming
from longrein.runs.resuming import Checkpoint
from longrein.store import files, migrations, tensor_files
from longrein.store.config_values import flatten, in_effect
from longrein.store.directory import BLANK_SUMMARY, RunDirectory
from longrein.store.user_code import locate

_FIXED = ("seed.", "processes.", "dataset.", "init.", "env.", "network.", "eval.opponents.")
OF_THE_START = ("buffer.warmup", "exploration.random_steps")
_NOT_OF_THE_SCORE = ("every", "stop_at", "patience", "min_change")  # keys of `eval`
_OF_A_GROUP = re.compile(r"^env\.groups\..+?\.(?=(agent|network|exploration|buffer|reward_signal)\.)")
_INSTEAD = "Start a new run. With one agent, init=RUN starts it from this one's weights."


def require_changeable(config: Mapping[str, Any], keys: Sequence[str]) -> None:
    """Raise if one of these settings can never change in a fork."""
    sections = dict(migrations.components(config))
    for typed in (key for key in keys if not resuming.may_change(key)):
        owner, _, name = (key := _OF_A_GROUP.sub("", typed)).rpartition(".")
        fixed = getattr(locate(sections[owner]["_target_"]), "fixed_options", ()) if owner in sections else ()
        if f"{key}.".startswith(_FIXED) or key in sections or name in ("_target_", *fixed):
            raise ConfigError(f"{typed} cannot change in a fork, since the checkpoint depends on it. {_INSTEAD}")
        if key == "eval.at_start":
            raise ConfigError("eval.at_start has no effect in a fork. Leave it out.")


def is_an_own_key(config: Mapping[str, Any], key: str) -> bool:
    """Whether the key is one that the user added. Such a key only feeds other settings when a config is composed."""
    return key.partition(".")[0] in config["groups"].get("own_keys", ())


def fork(parent: RunDirectory, child: RunDirectory, config: Config, overrides: Sequence[str], **note: Any) -> None:
    """Create the run `child` from the parent's checkpoint, ready to be resumed.

    `config` is the parent's config with the `overrides` applied, and has been checked. `note` is added to the child's
    record of this fork.
    """
    before = config_of(parent)
    old, new = flatten(before), flatten(config)
    old |= {key: old.get(_OF_A_GROUP.sub("", key)) for key in new.keys() - old.keys()}
    changed = [key for key in new if in_effect(key, old[key]) != in_effect(key, new[key])]
    changed = [key for key in changed if not (resuming.may_change(key) or is_an_own_key(config, key))]
    require_changeable(config, changed)
    for key in changed:
        if key.endswith(".strength") and 0 in (old[key], new[key]):
            raise ConfigError(
                f"{key} cannot change to or from 0 in a fork, since 0 leaves the signal out. Take 1e-9 for that."
            )
    if child.exists():
        raise ConfigError(f"{child.path} is a run already. Choose another directory, or continue it with resume.")
    child.require_room()
    if not (checkpoint := Checkpoint.find(parent)):
        raise ConfigError(f"{parent.path} has no checkpoint yet.")
    step = checkpoint.content["experiment"]["clock"]["step"]
    typed_pause = ["checkpoint.pause_at"] if "checkpoint.pause_at" in map(key_of, overrides) else []
    for key in [*(key for key in changed if key.endswith(OF_THE_START)), *typed_pause]:
        if new[key] is not None and max(new[key], 0 if key in typed_pause else old[key]) <= step:
            raise ConfigError(f"{key} would have no effect, since the run has reached step {step:,}. Leave it out.")
    shares = checkpoint.content.get("shares", "")
    paths = [parent.rank_file(shares, rank) for rank in range(1, config["processes"])]
    parts = [checkpoint, *(Checkpoint(parent, path, tensor_files.load(path)) for path in paths)]
    contents = [_adapted(part, rank, before, config, changed) for rank, part in enumerate(parts)]

    entry = {"parent": os.path.relpath(parent.path, child.path), "parent_id": parent.record()["id"], "step": step}
    entry |= {
        name: [f"{key}={written(each.get(key))}" for key in changed] for name, each in (("before", old), ("after", new))
    }
    entry["seconds"] = round(checkpoint.content["seconds"], 3)
    origin, keys = parent.origin(), set(map(key_of, overrides))
    kept = [item for item in origin.overrides if key_of(item) not in keys and not key_of(item).startswith("hydra")]
    with child.locked():
        child.mark_as_ours()
        for rank, content in enumerate(contents):
            tensor_files.save(child.rank_file(shares, rank) if rank else child.checkpoint_file, content)
        with files.atomic(child.metrics_file) as file:
            file.write(contents[0]["rows"].tobytes())
        child.write_summary(BLANK_SUMMARY | {"status": "interrupted", "steps": step})
        if parent.structure_file.exists():
            shutil.copy(parent.structure_file, child.structure_file)
        forks, code = [*parent.record().get("forks", ()), entry | note], parent.record().get("code", {})
        child.create(config, replace(origin, overrides=[*kept, *overrides], name=None), forks=forks, code=code)


def first_stage(forks: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the overrides that turn the last fork's config into that of its first ancestor, paused where it forks."""
    earliest = {key_of(item): item for fork in reversed(forks) for item in fork["before"]}
    return [*earliest.values(), f"checkpoint.pause_at={forks[0]['step']}"] if forks else []


def commands(forks: Sequence[Mapping[str, Any]], stages: str, out: str) -> list[list[str]]:
    """Return the commands that repeat these forks. The first starts from `stages/0`, and the last goes into `out`."""
    folders = [*(f"{stages}/{number}" for number in range(len(forks))), out]
    pauses = [*(fork["step"] for fork in forks), "null"]
    return [
        [
            "longrein",
            "fork",
            folders[n],
            "--out",
            folders[n + 1],
            *fork["after"],
            f"checkpoint.pause_at={pauses[n + 1]}",
        ]
        for n, fork in enumerate(forks)
    ]


def _adapted(checkpoint: Checkpoint, rank: int, before: Config, config: Config, changed: list[str]) -> dict[str, Any]:
    """Return one process's checkpoint as it would be had its parts been built with the new settings."""
    content = checkpoint.content
    with _built(before, rank) as old, _built(config, rank) as new:
        step, total = content["experiment"]["clock"]["step"], new.clock.total
        if step >= total:
            raise ConfigError(f"The run has reached step {step:,}, so a fork needs more steps than that.")
        if of_learning := [key for key in changed if not key.startswith(("steps", "eval.", "log."))]:
            content["experiment"] = _rebased(checkpoint, old, new, of_learning)
        checkpoint.restore(new, ["source"])
        causes = [f"step {step}: {cause}" for cause in exactness.corrections(checkpoint.version, old)]
    metrics = content["metrics"] | ({"ending": None} if "ending" in content["metrics"] else {})
    if any(key.startswith("eval.") and key.removeprefix("eval.") not in _NOT_OF_THE_SCORE for key in changed):
        metrics |= {"evaluation": {}} | dict.fromkeys(metrics.keys() & {"best", "plateau"})  # measured in another way
    return content | {"total": total, "inexact": [*content["inexact"], *causes], "metrics": metrics}


def _rebased(checkpoint: Checkpoint, old: Experiment, new: Experiment, changed: list[str]) -> dict[str, Any]:
    saved = checkpoint.content["experiment"]
    as_it_was, as_it_is = (copy.deepcopy(each.state_dict() | {"source": None}) for each in (old, new))
    if checkpoint.version < files.FORMAT_VERSION:  # An older state includes the settings, so save it anew.
        checkpoint.restore(old, ["source"])
        saved = old.state_dict() | {"source": saved["source"]}
    try:
        return rebased(saved, as_it_was, as_it_is)
    except ConflictError as conflict:
        owners = [key for key in changed if key.split(".")[0] in conflict.place[0].replace("signals", "reward_signal")]
        raise ConfigError(
            f"{' or '.join(owners or changed)} cannot change in a fork. It sets {conflict} only at the start, and "
            f"training has moved that since. {_INSTEAD}"
        ) from None


@contextmanager
def _built(config: Config, rank: int) -> Iterator[Experiment]:
    """Build one process's parts on the CPU, with a stand-in for the env."""
    here = config | {"device": "cpu", "compile": False}
    with randomness.isolated(0, "caller"), console.silenced(), world.entered(World(rank, config["processes"])):
        experiment = building.build(here, True, stand_in_for(here))
    with closing(experiment.source), randomness.isolated(0, "caller"):
        yield experiment
