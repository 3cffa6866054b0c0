"""Validation of a config section against a constructor's signature, which gives names, types, ranges and defaults."""

import difflib
import functools
import inspect
import typing
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from longrein.assembly.problems import Problem, override
from longrein.config import catalog
from longrein.core import settings
from longrein.store.config_values import text

REQUIRED = inspect.Parameter.empty
SYNONYMS = {"learning_rate": "lr", "total_steps": "steps", "n_envs": "num_envs", "buffer_size": "capacity"}


class Option(NamedTuple):
    type: TypeAdapter
    default: Any
    hint: Any = Any


@functools.cache
def options_of(cls: type) -> dict[str, Option]:
    """Return the constructor's arguments other than the context. With `**kwargs`, the base class's are included."""
    if typing.is_typeddict(cls):  # The root config has the defaults.
        defaults = catalog.root()
        defaults = next((defaults[name] for name, each in settings.SECTIONS.items() if each is cls), defaults)
        hints = typing.get_type_hints(cls, include_extras=True)
        return {name: Option(_adapter(hint), defaults[name], hint) for name, hint in hints.items()}
    options: dict[str, Option] = {}
    for base in cls.__mro__[:-1]:
        if (constructor := vars(base).get("__init__")) is None:
            continue
        try:
            hints = typing.get_type_hints(constructor, include_extras=True)
        except NameError:  # names imported for type checkers only
            hints = {}
        parameters = list(inspect.signature(constructor).parameters.values())[1:]
        if parameters and parameters[0].kind is not inspect.Parameter.KEYWORD_ONLY:
            parameters = parameters[1:]
        for parameter in parameters:
            if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
                hint = hints.get(parameter.name, Any)
                options.setdefault(parameter.name, Option(_adapter(hint), parameter.default, hint))
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            break
    return options


def inherited_defaults(cls: type) -> dict[str, Any]:
    """Return the defaults of all options of `cls` and its base classes, including those that `cls` does not pass on."""
    options = {name: option for base in reversed(cls.__mro__[:-1]) for name, option in options_of(base).items()}
    return {name: option.default for name, option in options.items() if option.default is not REQUIRED}


def validate(cls: type, values: Mapping[str, Any], prefix: str, owner: str) -> tuple[dict[str, Any], list[Problem]]:
    """Return the values in their declared types, and the problems. Absent and invalid values get their defaults."""
    options, result, problems = options_of(cls), {}, []
    for name, value in values.items():
        if name not in options:
            problems.append(unknown_key(prefix, str(name), value, list(options), owner))
    for name, option in options.items():
        has_default = option.default is not REQUIRED
        if name not in values and not has_default:
            problems.append(Problem(f"{owner} needs a value for {prefix}{name}."))
            continue
        value = values.get(name, option.default)
        try:
            result[name] = to_jsonable_python(option.type.validate_python(value), serialize_unknown=True)
        except ValidationError as error:
            if name in values:
                reason = error.errors()[0]["msg"].removeprefix("Value error, ").removeprefix("Input ")
                reason = reason.replace("a valid tuple", "a list, such as [64,64]")
                fix: tuple[str, ...] = (override(prefix + name, option.default),) if has_default else ()
                if isinstance(value, list) and value and all(is_valid(option, item) for item in value):
                    listed, fix = text(value)[1:-1], ()
                    reason += (
                        f". For a run with each, write -m {prefix}{name}={listed} or, in a sweep's file, "
                        f"`{prefix}{name}: {listed}` under hydra.sweeper.params"
                    )
                problems.append(Problem(f"{override(prefix + name, value)}: it {reason}.", fix))
            if has_default:
                result[name] = option.default
    return result, problems


def unknown_key(prefix: str, name: str, value: Any, known: list[str], owner: str) -> Problem:
    if name in ("gamma", "discount") and "gamma" not in known:
        cause = f"{prefix}{name} does not exist: each reward signal has its own gamma."
        return Problem(f"{cause} Write {override('reward_signal.extrinsic.gamma', value)} instead.")
    close = difflib.get_close_matches(SYNONYMS.get(name, name), known, 1)
    advice = f"Did you mean {prefix}{close[0]}?" if close else f"Its keys: {', '.join(known) or 'none'}."
    return Problem(f"{prefix}{name} is not a key of {owner}. {advice}")


def is_valid(option: Option, value: Any) -> bool:
    try:
        option.type.validate_python(value)
    except ValidationError:
        return False
    return True


def _adapter(hint: Any) -> TypeAdapter:
    try:
        return TypeAdapter(hint, config=ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True))
    except TypeError:  # dataclasses and models bring their own settings
        return TypeAdapter(hint)
