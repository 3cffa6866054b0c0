"""Types for constructor arguments. The check before a run validates the config against them."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator

from longrein.core import schedules


def _no_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _schedule_within(low: float, high: float) -> PlainValidator:
    def validate(value: Any) -> float | str:
        if not isinstance(_no_bool(value), (int, float, str)):
            raise ValueError("should be a number or a schedule such as linear(1.0, 0.1, fraction=0.5)")
        schedule = schedules.parse(value)
        if not all(math.isfinite(corner) and low <= corner <= high for corner in schedule.corners):
            raise ValueError(f"should stay between {low} and {high}")
        return schedule.corners[0] if schedule.constant else "".join(str(value).split()).replace(",", ", ")

    return PlainValidator(validate)


_NUMBER = BeforeValidator(_no_bool)

Count = Annotated[int, Field(ge=1), _NUMBER]
Natural = Annotated[int, Field(ge=0), _NUMBER]
Real = Annotated[float, Field(allow_inf_nan=False), _NUMBER]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), _NUMBER]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False), _NUMBER]
Fraction = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False), _NUMBER]
Location = Annotated[str, AfterValidator(lambda path: str(Path(path).expanduser().resolve()))]
Widths = tuple[Count, ...]
Activation = Literal["relu", "tanh", "elu", "gelu", "silu"]
Scheduled = Annotated[float | str, _schedule_within(0, math.inf)]
ScheduledFraction = Annotated[float | str, _schedule_within(0, 1)]
