"""From overrides as people type them to overrides as Hydra's grammar wants them."""

import re
from collections.abc import Iterable

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from longrein.config import catalog
from longrein.errors import ConfigError

# Their values are text, commas and digits and all.
_TEXT_KEYS = {"hydra.run.dir", "hydra.sweep.dir", "launcher.partition", "launcher.constraint"}
_TEXT_KEYS |= {"launcher.account", "launcher.qos"}
_ENV_ID = re.compile(r"[\w:./-]+-v\d+")


def tidy(overrides: Iterable[str]) -> list[str]:
    """Quote schedules and paths, and take `env=CartPole-v1` for the env of that id."""
    return [tidied for override in overrides for tidied in _tidy(override)]


def quote(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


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
    if key in _TEXT_KEYS and not value.startswith(("'", '"')) and value != "null":
        return [f"{key}={quote(value)}"]
    return [f"{key.lstrip('+') if key in ('+sweep', '+launcher') else key}={_quote_where_needed(value)}"]


def _quote_where_needed(value: str) -> str:
    if re.fullmatch(r"[\w.+-]+", value, re.ASCII):  # Hydra's parser is slow.
        return value
    try:
        OverridesParser.create().parse_overrides([f"key={value}"])
    except HydraException:
        if len(items := _split(value)) > 1:
            return ",".join(_quote_where_needed(item.strip()) for item in items)
        if value.startswith("[") and value.endswith("]"):
            return f"[{_quote_where_needed(value[1:-1])}]"
        return quote(value)
    return value


def _split(value: str) -> list[str]:
    """Split at the commas that are outside all brackets and quotes."""
    items, depth = [""], 0
    for token in re.findall(r"""'[^']*'|"[^"]*"|.""", value, re.DOTALL):
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if token == "," and depth == 0:
            items.append("")
        else:
            items[-1] += token
    return items
