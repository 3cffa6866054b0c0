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
    metric: str
    direction: Annotated[Literal["maximize", "minimize"], _ONE]
    n_trials: Annotated[Count, Field(le=20_000)]
    n_jobs: Count
    max_failure_rate: Fraction
    rungs: Annotated[Natural, Field(le=10)]
    reduction: Annotated[Count, Field(ge=2)]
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
        return cls(**values)
