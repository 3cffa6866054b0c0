"""Putting references to environment variables back into a config that was checked with their values."""

from typing import Any

from longrein.store import secrets

_OF_THE_USERS_CODE = ("kwargs", "wrappers", "envs")


def restore(checked: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """A value of one of Longrein's own options, such as `device` or `dataset`, is a setting and is stored as it is.

    Whatever is passed on to other code may be a secret, and so is anything from a variable that is named like one.
    """
    references = {secrets.reveal(text): text for text in _texts(given) if secrets.REFERENCE.search(text)}
    if not references:
        return checked
    own_keys = checked["groups"].get("own_keys", ())

    def restored(value: Any, key: str, is_setting: bool) -> Any:
        name = key.rpartition(".")[2]
        is_setting = is_setting and key not in own_keys and name not in _OF_THE_USERS_CODE
        if isinstance(value, dict):
            is_foreign = "_target_" in value and not str(value["_target_"]).startswith("longrein.")
            prefix = f"{key}." if key else ""
            return {k: restored(item, f"{prefix}{k}", is_setting and not is_foreign) for k, item in value.items()}
        if isinstance(value, list):
            return [restored(item, key, is_setting) for item in value]
        reference = references.get(value) if isinstance(value, str) and name != "_target_" else None
        return reference if reference and (not is_setting or secrets.names_a_credential(reference)) else value

    return restored(checked, "", True) | {"groups": checked["groups"]}


def _texts(values: Any) -> list[str]:
    if isinstance(values, (dict, list, tuple)):
        return [text for item in (values.values() if isinstance(values, dict) else values) for text in _texts(item)]
    return [values] if isinstance(values, str) else []
