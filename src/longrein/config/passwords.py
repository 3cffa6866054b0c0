"""Keeping passwords and environment variables out of configs, by putting `${oc.env:NAME}` in their place."""

import os
import re
from collections import Counter
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import env_override
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from longrein.store import secrets

_ENTRY_OF_A_DICT = re.compile(
    r"""(?P<before>[{,]\s*(?P<key>\w+)\s*:\s*)(?P<value>'(?:\\.|[^'])*'|"(?:\\.|[^"])*"|[^,{}\[\]$]+(?=[,}]))"""
)


def with_references(values: Any, node: Any, written: str, key: str = "") -> Any:
    """Replace each password in the resolved `values`, and text that came from a variable, by a reference.

    `node` is the config that they were resolved from, and `written` is the whole config as text.
    """
    names = [name for name in re.findall(r"oc\.env:[\s'\"\\]*(\w+)", written) if name in os.environ]
    with env_override({name: secrets.reference(name) for name in names}):
        marked = _resolved_again(values, node) if names else values
    return _referring(values, marked, key)


def withheld(override: str) -> str:
    """Replace any password in an override by a reference. A study handles the password of its storage itself."""
    key, equals, value = override.partition("=")
    if (name := key.lstrip("+")).startswith("hydra.sweeper.") or not equals:
        return override
    seen = Counter[str]()

    def entry(found: re.Match[str]) -> str:
        inner = f"{name}.{found['key']}"
        if not secrets.is_credential(inner, found["value"]):
            return found[0]
        seen[inner] += 1
        return found["before"] + _credential(inner if seen[inner] == 1 else f"{inner}.{seen[inner]}", found["value"])

    if secrets.is_credential(name, value):
        return f"{key}={_credential(name, value)}"
    return f"{key}={secrets.withhold(name, _ENTRY_OF_A_DICT.sub(entry, value))}"


def _credential(key: str, typed: str) -> str:
    try:
        parsed = OverridesParser.create().parse_override(f"key={typed}").value()
    except HydraException:
        parsed = typed
    plain = parsed if isinstance(parsed, str) else typed
    is_set = plain and parsed is not None and not isinstance(parsed, bool)
    return secrets.set_aside(key, plain) if is_set and "${" not in plain else typed


def _resolved_again(values: Any, node: Any) -> Any:
    """Resolve the strings in `values` again from `node`. Keep any that fail, as when a variable picks a key."""
    if isinstance(values, (dict, list)) and (OmegaConf.is_config(node) or isinstance(node, (dict, list))):
        again = {}
        for key, value in values.items() if isinstance(values, dict) else enumerate(values):
            try:
                again[key] = _resolved_again(value, node[key])
            except (OmegaConfBaseException, LookupError):
                again[key] = value
        return again if isinstance(values, dict) else list(again.values())
    return node if isinstance(values, str) and not isinstance(node, DictConfig) else values


def _referring(value: Any, marked: Any, key: str) -> Any:
    if isinstance(value, dict):
        return {name: _referring(item, marked[name], f"{key}.{name}".lstrip(".")) for name, item in value.items()}
    if isinstance(value, list):
        return [_referring(item, marked[index], f"{key}.{index}") for index, item in enumerate(value)]
    if not isinstance(value, str):
        return value
    if marked == value:
        return secrets.withhold(key, value)
    if isinstance(marked, str) and secrets.unscrub(marked) == value:
        return secrets.withhold(key, marked)
    return secrets.set_aside(key, value)  # A resolver has transformed the variable's value.
