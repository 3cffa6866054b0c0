"""A study's search space: its overrides, sorted into fixed values, seeds and searched ranges."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep, Transformer
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from longrein.config import catalog
from longrein.config.compose import plain
from longrein.config.overrides import count, key_of, require_few, written
from longrein.errors import ConfigError
from longrein.launch.planning import Planner
from longrein.tuning.settings import Settings


class Space:
    def __init__(self, planner: Planner, settings: Settings) -> None:
        if planner.master.get("cases"):
            raise ConfigError("A study tunes one experiment, so it takes no cases. Start a study for each.")
        given = {key: _as_a_range(key, spec) for key, spec in (settings.search_space or {}).items()}
        parsed = planner.parsed(defaults=given)
        user_keys = [item.key_or_group for item in parsed if _is_searched(item)]
        unguided = not user_keys and not settings.custom_search_space
        if "agent" not in user_keys and (unguided if settings.default_space is None else settings.default_space):
            default = plain(planner.master.get("preset", {}).get("search")) or {}
            default = {key: span for key, span in default.items() if key.split(".")[0] not in user_keys}
            parsed = planner.parsed(defaults=default | given)
        searched = list(filter(_is_searched, parsed))
        if not searched and not settings.custom_search_space:
            raise ConfigError("There is nothing to tune. Give a range, as in 'agent.lr=tag(log,interval(1e-4,1e-2))'.")
        self.typed = {item.get_key_element(): str(item.input_line).partition("=")[2] for item in searched}
        self.distributions = {item.get_key_element(): _distribution(item) for item in searched}
        self._choices = {
            item.get_key_element(): dict(_choices(item))
            for item in searched
            if isinstance(self.distributions[item.get_key_element()], CategoricalDistribution)
        }
        self.for_the_search: list[str] = []  # overrides that the study's runs need, and that are no part of the winner
        self.default_steps: int | None = None  # This and the next are as in `StudyRecord`.
        self.earlier_defaults: dict[str, list[str]] = {}
        self.fixed = [str(item.input_line) for item in parsed if not _is_searched(item) and item.key_or_group != "seed"]
        self.seeds = next((_seeds(item) for item in parsed if item.key_or_group == "seed"), [planner.master.seed])

    def overrides(self, params: Mapping[str, Any]) -> list[str]:
        """Return a trial's params as overrides. A fixed key stays fixed, even if a custom space suggests a value."""
        fixed = set(map(key_of, self.fixed))
        return [f"{key}={self._typed(key, value)}" for key, value in params.items() if key_of(key) not in fixed]

    def runs(self, overrides: Sequence[str], seeds: Iterable[int] = ()) -> list[list[str]]:
        """Return the overrides of each of a trial's runs, one for each seed."""
        shared = [*self.kept(overrides), *self.fixed, *self.for_the_search, *overrides]
        return [[*shared, f"seed={seed}"] for seed in seeds or self.seeds]

    def kept(self, overrides: Sequence[str]) -> list[str]:
        """Return overrides that restore the defaults which the study began with, as far as they apply to a trial."""
        given = set(map(key_of, [*self.fixed, *self.for_the_search, *overrides]))
        return [item for item in self.earlier_defaults.get(options_in(overrides), ()) if key_of(item) not in given]

    def sets(self, key: str) -> bool:
        """Whether the command fixes or searches the key."""
        return key in map(key_of, [*self.fixed, *self.typed])

    def _typed(self, key: str, value: Any) -> str:
        """Write a value that Optuna has drawn in Hydra's override grammar."""
        if key in self._choices:
            return self._choices[key][value]
        # Optuna's choices cannot be lists or mappings, so a custom space gives those as text.
        return value if isinstance(value, str) and value.startswith(("[", "{", "'", '"')) else written(value)


def options_in(overrides: Sequence[str]) -> str:
    """Return the overrides that select an option of a config group, sorted and joined into one string."""
    return " ".join(sorted(item for item in overrides if key_of(item) in catalog.GROUPS))


def _is_searched(override: Override) -> bool:
    return override.is_sweep_override() and override.key_or_group != "seed"


def _seeds(override: Override) -> list[Any]:
    if override.is_interval_sweep():
        raise ConfigError("Each trial runs on all the seeds, so list them, as in seed=0,1,2.")
    require_few(count(override))
    return list(dict.fromkeys(override.sweep_iterator() if override.is_sweep_override() else [override.value()]))


def _distribution(override: Override) -> BaseDistribution:
    """Return the Optuna distribution for a sweep override. As in Hydra's Optuna plugin, a range includes its end."""
    sweep: Any = override.value()
    try:
        if isinstance(sweep, IntervalSweep):
            is_whole = isinstance(sweep.start, int) and isinstance(sweep.end, int)
            kind: Any = IntDistribution if is_whole else FloatDistribution
            return kind(sweep.start, sweep.end, log="log" in sweep.tags)
        if isinstance(sweep, RangeSweep) and not sweep.shuffle:
            whole = all(isinstance(number, int) for number in (sweep.start, sweep.stop, sweep.step))
            kind = IntDistribution if whole else FloatDistribution
            return kind(sweep.start, sweep.stop, step=sweep.step, log="log" in sweep.tags)
        require_few(count(override))
        return CategoricalDistribution([label for label, _ in _choices(override)])
    except ValueError as error:
        raise ConfigError(f"{override.input_line} cannot be searched: {error}") from error


def _choices(override: Override) -> list[tuple[Any, str]]:
    """Return each choice as a pair of its label for Optuna and its text in an override.

    Optuna cannot tell 1, 1.0 and true apart, so all but the first of such values get a label like `int(1)`.
    """
    sweep: Any = copy.copy(override.value())
    if getattr(sweep, "shuffle", False):  # Optuna needs the same order after a resume, and draws at random anyway.
        sweep.shuffle = False
        override = replace(override, _value=sweep)
    choices, seen = [], dict[Any, str]()
    values: Any = override.sweep_iterator()
    for value in values:
        label: Any = Transformer.encode(value)
        typed = written(value) if isinstance(value, (str, bool)) else Transformer.str(value)
        if seen.setdefault(label, typed) != typed:
            label = f"{type(value).__name__}({typed})"
        choices.append((label, typed))
    return choices


def _as_a_range(key: str, spec: Mapping[str, Any]) -> str:
    """Write an entry of `search_space` in Hydra's sweep grammar."""
    kind, low, high = spec.get("type"), spec.get("low"), spec.get("high")
    if kind == "categorical" and spec.keys() == {"type", "choices"}:
        return f"choice({','.join(map(written, spec['choices']))})"
    if kind not in ("int", "float") or None in (low, high) or spec.keys() - {"type", "low", "high", "log", "step"}:
        needs = "type: categorical and choices, or type: int or float, low, high, and perhaps log or step"
        raise ConfigError(f"hydra.sweeper.search_space.{key} takes {needs}.")
    span = f"{kind}(range({low},{high},{spec['step']}))" if spec.get("step") else f"{kind}(interval({low},{high}))"
    return f"tag(log,{span})" if spec.get("log") else span
