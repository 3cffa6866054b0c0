"""Types for constructor arguments. The check before a run validates the config against them."""

import functools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator

from longrein.core import schedules
from longrein.store.user_code import locate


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


def _recipe(*names: str) -> PlainValidator:
    def validate(value: Any) -> str | dict[str, Any]:
        target = value.get("_target_") if isinstance(value, dict) else value
        if value in names:
            return value
        if not isinstance(target, str) or not {".", ":"} & set(target):
            raise ValueError(
                f"should be {''.join(f'{name}, ' for name in names)}an import path, or a mapping with _target_"
            )
        try:
            found = locate(target)
        except (ImportError, AttributeError, ValueError) as error:
            raise ValueError(f"cannot be imported: {error}") from error
        if not callable(found):
            raise ValueError(f"should name a class, not a {type(found).__name__}")
        return value if isinstance(value, dict) else {"_target_": value}

    return PlainValidator(validate)


def from_recipe(recipe: str | Mapping[str, Any]) -> functools.partial:
    """Import what a path or a mapping with `_target_` names, and bind the mapping's other entries as arguments."""
    arguments = {"_target_": recipe} if isinstance(recipe, str) else dict(recipe)
    return functools.partial(locate(arguments.pop("_target_")), **arguments)


def dataset_names(value: Any) -> list[str]:
    """Make the paths among the names absolute, so that a resume finds them from any working directory."""
    names = value if isinstance(value, (list, tuple)) else [] if value is None else [value]
    if any(isinstance(name, (list, dict, bool)) or name in (None, "") for name in names):
        raise ValueError("should be a directory, a Minari id, or a list of them")
    paths = [Path(str(name)).expanduser() for name in names]
    return [str(path.resolve() if path.exists() else path) for path in paths]


Recipe = Annotated[str | dict[str, Any], _recipe()]
EncoderRecipe = Annotated[str | dict[str, Any], _recipe("auto", "flat", "cnn", "impala")]
DatasetNames = Annotated[Sequence[str], PlainValidator(dataset_names)]
