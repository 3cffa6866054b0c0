"""Descriptions of config keys, for `longrein list` and the manual. They come from the classes' `Args:` sections."""

import inspect
import types
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from docstring_parser import Docstring, ParseError, google
from omegaconf import OmegaConf

from longrein.assembly import schema
from longrein.config import catalog
from longrein.config.compose import Composer
from longrein.core import ranges
from longrein.errors import ConfigError
from longrein.store.config_values import flatten, text
from longrein.store.user_code import locate

_SECTIONS = [google.Section(title, title, google.SectionType.MULTIPLE) for title in ("Args", "Attributes", "Metrics")]
_TYPES: list[tuple[Any, str]] = [
    (ranges.Scheduled, "number or schedule"),
    (ranges.ScheduledFraction, "number or schedule, from 0 to 1"),
    (ranges.Widths, "list of integers"),
    (ranges.Recipe, "import path"),
    (ranges.EncoderRecipe, "name or import path"),
    (ranges.DatasetNames, "path or list"),
    (ranges.Location, "path"),
    (types.NoneType, "null"),
    *zip((bool, int, float, str), ("true or false", "integer", "number", "text"), strict=True),
]
_NEUTRAL = "agent=bc"  # an agent whose file sets no value in another group
_LIMITS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


class Key(NamedTuple):
    name: str  # as it is typed on the command line
    type: str
    default: str
    meaning: str


class Choice(NamedTuple):
    """An option of a config group, with the values that it has when nothing else is set."""

    cls: type
    keys: list[Key]
    also_sets: dict[str, str]  # for an agent: what it picks and changes in other groups


def entries(documented: Any, title: str) -> dict[str, str]:
    """The entries of one section of a class's own docstring, by name. A type in brackets after a name is left out."""
    found = [each for each in _parsed(vars(documented).get("__doc__")).meta if each.args[0] == title]
    return {each.args[1].split()[0]: " ".join(str(each.description).split()) for each in found}


def prose(documented: Any) -> str:
    """A docstring without its sections."""
    parsed = _parsed(documented.__doc__)
    separator = "\n\n" if parsed.blank_after_short_description else "\n"
    paragraphs = f"{parsed.short_description or ''}{separator}{parsed.long_description or ''}".strip().split("\n\n")
    return "\n\n".join(" ".join(paragraph.split()) for paragraph in paragraphs)


def keys_of(cls: type, prefix: str, values: Mapping[str, Any]) -> list[Key]:
    """Describe a class's options. `values` replace its constructor's defaults."""
    meanings = {name: meaning for base in reversed(cls.__mro__) for name, meaning in entries(base, "Args").items()}
    keys = []
    for name, option in schema.options_of(cls).items():
        value = values.get(name, option.default)
        default = "required" if value is schema.REQUIRED or value == "???" else text(value)
        keys.append(Key(prefix + name, type_in_words(option.hint), default, meanings.get(name, "")))
    return keys


def choice(group: str, name: str, config_dirs: Sequence[Path] = ()) -> Choice:
    is_listed = group in catalog.LISTED
    config, picks = _composed([_NEUTRAL, f"{group}=[{name}]" if is_listed else f"{group}={name}"], config_dirs)
    section, also_sets = config[group][name] if is_listed else config[group], {}
    if group == "agent":
        also_sets = {other: picks[other] for other in ("env", "network", "exploration", "buffer")}
        plain = flatten(_composed([_NEUTRAL, *map("=".join, also_sets.items())], config_dirs)[0])
        changed = {key: value for key, value in flatten(config).items() if plain.get(key, value) != value}
        also_sets |= {key: text(value) for key, value in changed.items() if not key.startswith("agent.")}
    cls = locate(section["_target_"])
    return Choice(cls, keys_of(cls, f"{group}.{name}." if is_listed else f"{group}.", section), also_sets)


def type_in_words(hint: Any) -> str:
    if words := next((words for known, words in _TYPES if known == hint), None):
        return words
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Annotated:
        checks = [check for field in arguments[1:] for check in getattr(field, "metadata", ())]
        limits = {
            sign: getattr(check, name) for check in checks for name, sign in _LIMITS.items() if hasattr(check, name)
        }
        limits = {sign: limit for sign, limit in limits.items() if not (sign == "≤" and "<" in limits)}
        bounds = " and ".join(f"{sign} {limit:,}" for sign, limit in limits.items())
        return f"{type_in_words(arguments[0])} {bounds}".strip()
    if origin is typing.Literal:
        return ", ".join(map(text, arguments))
    if origin in (typing.Union, types.UnionType):
        return " or ".join(dict.fromkeys(map(type_in_words, arguments)))
    if issubclass(origin or (hint if isinstance(hint, type) else object), Sequence):
        return "list"
    return "mapping" if dict in (origin, hint) else "any"


def _parsed(docstring: str | None) -> Docstring:
    try:
        return google.GoogleParser(_SECTIONS).parse(inspect.cleandoc(docstring or ""))
    except ParseError as error:
        raise ConfigError(
            f"A docstring's Args: section must have a line `name: meaning` for each key. {error}"
        ) from error


def _composed(overrides: list[str], config_dirs: Sequence[Path]) -> tuple[dict[str, Any], Mapping[str, str]]:
    """Compose these overrides without a preset, and return each group's values and its selected option."""
    composer = Composer([*overrides, "tuned=null"], config_dirs)
    composed = composer.compose()
    with composer.explained():
        groups = [group for group in catalog.GROUPS if composed.get(group)]
        values = {group: OmegaConf.to_container(composed[group], resolve=True) for group in groups}
    return values, composed.hydra.runtime.choices
