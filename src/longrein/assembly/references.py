"""Putting references to environment variables back into a config that was checked with their values."""

from typing import Any

from longrein.store import secrets

_OF_THE_USERS_CODE = ("kwargs", "wrappers", "envs")


def restore(checked: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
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
            is_setting = is_setting and str(value.get("_target_", "longrein.")).startswith("longrein.")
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
