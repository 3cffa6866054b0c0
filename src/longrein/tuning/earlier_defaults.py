"""The defaults that a study from an earlier release began with. It keeps them, so that its trials stay comparable."""

from longrein.assembly.env_check import wide_bounds
from longrein.assembly.stored import config_of
from longrein.config.overrides import key_of, written
from longrein.core.spaces import Spaces
from longrein.launch.planning import Planner
from longrein.store import study_record, tensor_files
from longrein.store.differences import flatten
from longrein.store.directory import RunDirectory
from longrein.store.study_record import StudyRecord
from longrein.tuning.space import Space, options_in

_SECTIONS = ("agent", "network", "exploration", "buffer", "reward_signal", "eval", "log")
_OTHER_KEYS = ("steps", "env.num_envs")


def find(planner: Planner, space: Space) -> dict[str, list[str]]:
    """Return the overrides that reproduce the stored runs' settings, keyed by the group options that a trial chose."""
    if not study_record.is_study(planner.root):
        return {}
    stored = StudyRecord.read(planner.root)
    if "root" in stored.command:  # since format 3
        return stored.earlier_defaults
    first_runs = {
        options_in(trial.overrides): (trial.overrides, trial.runs) for trial in reversed(stored.trials) if trial.runs
    }
    found: dict[str, dict[str, str]] = {}
    for overrides, names in [*first_runs.values(), ([], stored.tests.get("untuned", []))]:
        if not names or not (run := RunDirectory(planner.root / names[0])).exists():
            continue
        confirmed = ["env.action_limit=bounds"] if _has_wide_bounds(run) else []
        before, now = flatten(config_of(run)), flatten(planner.jobs(space.runs([*overrides, *confirmed])[:1])[0].config)
        if confirmed:
            found.setdefault(options_in(overrides), {})["env.action_limit"] = confirmed[0]
        typed = set(map(key_of, [*space.fixed, *overrides]))
        for key in sorted(before.keys() & now.keys() - typed):
            if before[key] != now[key] and (key.partition(".")[0] in _SECTIONS or key in _OTHER_KEYS):
                found.setdefault(options_in(overrides), {})[key] = f"{key}={written(before[key])}"
    return {options: list(by_key.values()) for options, by_key in found.items()}


def _has_wide_bounds(run: RunDirectory) -> bool:
    if not run.policy_file.exists():
        return False
    return bool(wide_bounds(Spaces.from_description(tensor_files.load_policy(run.policy_file)["spaces"])))
