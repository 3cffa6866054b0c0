"""Flattening, comparing and formatting the values of a config that is plain data."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return a nested config's values by dotted key."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def in_effect(key: str, value: Any) -> Any:
    """Return the value that a setting is compared by.

    `env.action_limit=bounds` counts as None: it only confirms wide bounds, which earlier releases accepted unasked.
    """
    return None if (key, value) == ("env.action_limit", "bounds") else value


def differences(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str, str]]:
    """Yield each differing key with both values as text. A swapped component counts as one difference."""
    if prefix in ("hook.", "reward_signal.") and list(old) != list(new):
        yield prefix[:-1], text(list(old)), text(list(new))
    elif old.get("_target_") != new.get("_target_"):
        yield prefix[:-1], str(old.get("_target_")), str(new.get("_target_"))
    else:
        for key in {**old, **new}:
            before, after = old.get(key, "absent"), new.get(key, "absent")
            if isinstance(before, dict) and isinstance(after, dict):
                yield from differences(before, after, f"{prefix}{key}.")
            elif in_effect(f"{prefix}{key}", before) != in_effect(f"{prefix}{key}", after):
                yield f"{prefix}{key}", text(before), text(after)


def text(value: Any) -> str:
    """Format a value as it would be typed on the command line."""
    if isinstance(value, (list, tuple)):
        return "[" + ",".join(map(text, value)) + "]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{text(item)}" for key, item in value.items()) + "}"
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def map_text(function: Callable[[str], str], values: Any) -> Any:
    """Apply the function to each string in nested dicts, lists and tuples."""
    if isinstance(values, dict):
        return {key: map_text(function, item) for key, item in values.items()}
    if type(values) in (list, tuple):
        return type(values)(map_text(function, item) for item in values)
    return function(values) if isinstance(values, str) else values
