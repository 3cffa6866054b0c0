"""The validated settings of `hydra.sweeper`."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from omegaconf import DictConfig
from pydantic import BeforeValidator, Field, StrictBool

from longrein.assembly import schema
from longrein.assembly.problems import Refusal
from longrein.config.compose import plain
from longrein.core.ranges import Count, Fraction, Natural
from longrein.errors import ConfigError

_ONE = BeforeValidator(lambda given: given[0] if isinstance(given, list) and len(given) == 1 else given)


@dataclass(kw_only=True)
class Settings:
    """The settings of a study.

    Args:
        metric: The logged metric whose last value is a run's result.
        direction: Whether a higher or a lower result is better.
        n_trials: The number of trials. Without halving, a resume may raise it.
        n_jobs: The most trials at once. Each has a run for every seed.
        max_failure_rate: The share of trials that may fail, or be refused, before the study stops.
        rungs: The number of rounds of successive halving. With 0, every trial runs to its end.
        reduction: At each rung, one trial in this many goes on, for this many times as long.
        generations: Train all `n_trials` trials as a population, in this many stages of equal length. After each, the
            worst quarter go on as forks of the best, with changed values. With 0, every trial keeps its values.
        test_seeds: The number of fresh seeds on which the winner and the untuned preset then run. They follow the
            trials' highest seed, and 0 skips the test.
        default_space: Whether to search the ranges in the agent's file too. With null, they are searched only if you
            give no range.
        search_space: Ranges to search, in the older form that Hydra's Optuna plugin takes.
        custom_search_space: The import path of a function that takes the config and an Optuna trial, and suggests
            values.
        storage: A database's URL, as Optuna takes it. With null it is `optuna.log` in the study's directory.
        study_name: The study's name in that storage.
        sampler: The options of the Optuna sampler, which `hydra/sweeper/sampler=` chooses from `tpe`, `random`, `grid`,
            `cmaes` and `nsgaii`.
    """

    metric: str
    direction: Annotated[Literal["maximize", "minimize"], _ONE]
    n_trials: Annotated[Count, Field(le=20_000)]
    n_jobs: Count
    max_failure_rate: Fraction
    rungs: Annotated[Natural, Field(le=10)]
    reduction: Annotated[Count, Field(ge=2)]
    generations: Annotated[Natural, Field(le=1000)]
    test_seeds: Annotated[Natural, Field(le=1000)]
    default_space: StrictBool | None
    search_space: dict[str, dict[str, Any]] | None
    custom_search_space: str | None
    storage: str | None
    study_name: str | None
    sampler: dict[str, Any]

    @classmethod
    def of(cls, master: DictConfig) -> "Settings":
        if master.hydra.runtime.choices["hydra/sweeper"] == "basic":
            raise ConfigError("hydra.sweeper._target_ alone does not start a study. Add: hydra/sweeper=optuna")
        given = {key: value for key, value in plain(master.hydra.sweeper).items() if key not in ("_target_", "params")}
        values, problems = schema.validate(cls, given, "hydra.sweeper.", "hydra/sweeper=optuna")
        if problems:
            raise Refusal(problems)
        settings = cls(**values)
        if settings.generations and (settings.rungs or settings.custom_search_space):
            raise ConfigError("hydra.sweeper.generations goes with neither rungs nor custom_search_space.")
        if settings.generations and min(settings.generations, settings.n_trials) < 2:
            raise ConfigError("Population-based training needs at least 2 generations, and n_trials of at least 2.")
        return settings
