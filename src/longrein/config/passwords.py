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

from longrein.store import secrets, user_code

_ENTRY_OF_A_DICT = re.compile(
    r"""(?P<before>[{,]\s*(?P<key>\w+)\s*:\s*)(?P<value>'(?:\\.|[^'])*'|"(?:\\.|[^"])*"|[^,{}\[\]$]+(?=[,}]))"""
)
_OF_THE_USERS_CODE = ("kwargs", "wrappers", "envs")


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


def restore_references(checked: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Return `checked` with the references of `given` put back wherever their values may be secrets.

    A value may be a secret if it is passed on to other code, or if its variable is named like a credential. Any other
    value of one of Longrein's options, such as `device` or `dataset`, is stored as it is.
    """
    references = {secrets.reveal(text): text for text in _texts(given) if secrets.REFERENCE.search(text)}
    if not references:
        return checked
    own_keys = checked["groups"].get("own_keys", ())

    def restored(value: Any, before: Any, key: str, is_setting: bool) -> Any:
        name = key.rpartition(".")[2]
        is_setting = is_setting and key not in own_keys and name not in _OF_THE_USERS_CODE
        if isinstance(value, dict):
            is_setting = is_setting and ("_target_" not in value or user_code.is_stock(str(value["_target_"])))
            before = before if isinstance(before, dict) else {}
            return {k: restored(item, before.get(k), f"{key}.{k}".lstrip("."), is_setting) for k, item in value.items()}
        if isinstance(value, list):
            before = before if isinstance(before, list) and len(before) == len(value) else [None] * len(value)
            return [restored(item, each, key, is_setting) for item, each in zip(value, before, strict=True)]
        if not isinstance(value, str) or name == "_target_":
            return value
        # The check may have moved a value, as it does with a key that several loggers share.
        reference = before if isinstance(before, str) else references.get(value, "")
        is_withheld = secrets.REFERENCE.search(reference) and (not is_setting or secrets.names_a_credential(reference))
        return reference if is_withheld else value

    return restored(checked, given, "", True) | {"groups": checked["groups"]}


def _texts(values: Any) -> list[str]:
    if isinstance(values, (dict, list, tuple)):
        return [text for item in (values.values() if isinstance(values, dict) else values) for text in _texts(item)]
    return [values] if isinstance(values, str) else []
