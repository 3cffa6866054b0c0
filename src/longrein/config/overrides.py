"""Translating overrides from the way people type them into Hydra's grammar."""

import ast
import math
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString, RangeSweep
from hydra.errors import HydraException

from longrein.config import catalog
from longrein.errors import ConfigError
from longrein.store.config_values import text

# The values of these keys are always text, even if they contain commas or look like numbers.
_TEXT_KEYS = {"hydra.run.dir", "hydra.sweep.dir", "launcher.partition", "launcher.constraint"}
_TEXT_KEYS |= {"launcher.account", "launcher.qos", "hydra.sweeper.storage"}
_LITERALS = ("null", "true", "false", "inf", "nan")
_MOST_RUNS = 20_000
_SORTED_RANGE = re.compile(r"(?<=sort\()(?:sweep *= *)?(range\([^()]*\))")
_ENV_ID = re.compile(r"[\w:./-]+-v\d+")
_CHOICE = re.compile(r"\s*choice\s*\((.+)\)\s*", re.DOTALL)
_QUOTED_LITERAL = re.compile(rf"""(['"])[-+]?(?:[\d._]+(?:e[-+]?\d+)?|{"|".join(_LITERALS)})\1""", re.IGNORECASE)
_SWEEP = re.compile(r"(?:\{.*:)?\s*(?:(?:int|float|str|bool)\(\s*)?(?:choice|range|interval|tag|shuffle|sort|glob)\(")


def tidy(overrides: Iterable[str]) -> list[str]:
    """Quote schedules and paths, and turn `env=CartPole-v1` into the overrides that select the env with that id."""
    return [tidied for override in overrides for tidied in _tidy(override)]


def quote(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def literal(text: str) -> str:
    """Escape the text, so that OmegaConf takes no `${...}` in it for an interpolation."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def written(value: Any) -> str:
    """Format a value in Hydra's grammar, quoting any string that would otherwise be read as something else."""
    if isinstance(value, (list, tuple)):
        return f"[{','.join(map(written, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{written(item)}" for key, item in value.items()) + "}"
    if isinstance(value, str):
        is_word = re.fullmatch(r"[A-Za-z_/][\w.:/-]*", value, re.ASCII) and value.lower() not in _LITERALS
        return value if is_word else quote(value)
    return text(value)


def from_a_wandb_agent(arguments: Iterable[str]) -> list[str]:
    """Convert a wandb sweep agent's `--key=value` arguments, whose values are Python literals, into overrides.

    `logger=wandb` is added unless they choose a logger, since the agent's runs must log to wandb.
    """
    converted = []
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if equals and not key.startswith(("--config", "--cfg", "--package", "--info")):
            if value == "None" or value.startswith(("[", "{")):
                with suppress(ValueError, SyntaxError):
                    value = written(ast.literal_eval(value))
            argument = f"{key.removeprefix('--')}={value}"
        converted.append(argument)
    if "logger" not in map(key_of, converted):
        converted.append("logger=wandb")
    return converted


def count(override: Override) -> int:
    """Count the values that an override sweeps over, without expanding a range."""
    if not override.is_sweep_override() or not override.is_discrete_sweep():
        return 1
    if isinstance(sweep := override.value(), RangeSweep) and sweep.step:
        return max(math.ceil((sweep.stop - sweep.start) / sweep.step), 0)  # type: ignore[operator]
    return len(list(override.sweep_string_iterator()))


def require_few(runs: int) -> None:
    if runs > _MOST_RUNS:
        raise ConfigError(f"This sweep has {runs:,} runs, and the limit is {_MOST_RUNS:,}. Split it.")


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def is_for_launcher(override: str) -> bool:
    return key_of(override).startswith("launcher")


def _tidy(override: str) -> list[str]:
    key, equals, value = override.partition("=")
    if not equals:
        if override.startswith("~"):
            return [override]
        raise ConfigError(f"'{override}' is not an override. Write key=value, without spaces around the =.")
    if key == "env" and _ENV_ID.fullmatch(value):
        for name in catalog.options("env"):
            if catalog.read("env", name).get("id") == value:
                return [f"env={name}"]
        return ["env=gym", f"env.id={quote(value)}"]
    value = _SORTED_RANGE.sub(_spelled_out, value)
    if key in _TEXT_KEYS and not value.startswith(("'", '"')) and value != "null":
        return [f"{key}={quote(value)}"]
    return [f"{key.lstrip('+') if key in ('+sweep', '+launcher') else key}={_quote_where_needed(value)}"]


def _spelled_out(found: re.Match[str]) -> str:
    """Expand a range into a `choice`, because Hydra sorts a range wrongly unless its step divides its length."""
    try:
        override = OverridesParser.create().parse_override(f"key={found[1]}")
    except HydraException:
        return found[0]
    require_few(count(override))
    return f"choice({','.join(override.sweep_string_iterator())})"


def _quote_where_needed(value: str) -> str:
    if re.fullmatch(r"[\w.+-]+", value, re.ASCII):  # Hydra's parser is slow.
        return value
    # Hydra's `choice` takes no null, and makes a number of '3'. Its plain list of values has neither fault.
    choice = _CHOICE.fullmatch(value)
    if _parses(value) and not (choice and _QUOTED_LITERAL.search(value)):
        return value
    if len(items := _split(value)) > 1:
        return ",".join(_quote_where_needed(item.strip()) for item in items)
    if choice:
        return _quote_where_needed(choice[1].strip())
    return _quote_element(value)


def _quote_element(value: str) -> str:
    """Quote one value, or the items of a list, where Hydra could not read them."""
    if _parses(f"[{value}]"):
        return value
    if value.startswith("[") and value.endswith("]"):
        return f"[{','.join(_quote_element(item.strip()) for item in _split(value[1:-1]))}]"
    if _SWEEP.match(value):
        raise ConfigError(
            f"{value} is not a valid range here. A range is a key's whole value, such as choice(a,null), range(1,9,2) "
            f'or tag(log,interval(1e-4,1)). If this is meant as text, quote it twice: "{quote(value)}"'
        )
    return quote(value)


def _parses(value: str) -> bool:
    try:
        OverridesParser.create().parse_overrides([f"key={value}"])
    except HydraException:
        return False
    return True


def _split(value: str) -> list[str]:
    """Split at the commas that are outside all brackets and quotes."""
    items, depth = [""], 0
    for token in re.findall(r"""'[^']*'|"[^"]*"|\\?.""", value, re.DOTALL):
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if token == "," and depth == 0:
            items.append("")
        else:
            items[-1] += token
    return items
