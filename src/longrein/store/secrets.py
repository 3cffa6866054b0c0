"""Keeping tokens and passwords out of files and loggers.

A config holds a reference, `${oc.env:NAME}`, in place of such a value. The variable is read only when the component
that needs it is built.
"""

import hashlib
import itertools
import json
import os
import re
from typing import Any
from urllib.parse import quote

from longrein.errors import ConfigError
from longrein.store.differences import map_text

REFERENCE = re.compile(r"\$\{oc\.env:(\w+)\}")
_TYPED = "LONGREIN_SECRET_"  # begins the name of a variable that holds what was typed
_HIDDEN = "***"
# Before the host, as in `db://me:PASSWORD@host`, or in the query, as in `db://host?password=PASSWORD`.
_URL_PASSWORD = re.compile(
    r"""(?P<before>(?P<user>\w://[^\s:/@]*:)|[?&]\w*(?:password|passwd|pwd|token|secret|api_?key)=)
        (?!\$\{)(?P<password>(?(user)(?:[^\s/]+|(?!\d*/)[^\s@'",]+)(?=@)|[^\s&'"]+))""",
    re.IGNORECASE | re.VERBOSE,
)
_CREDENTIAL_VARIABLE = re.compile(r"(^|_)(TOKEN|KEY|APIKEY|SECRET|PASSWORD|PASSWD|PASS|CREDENTIALS?)(_|$)", re.I)
_CREDENTIAL_KEY = re.compile(r"(password|passwd|(api|access|auth|client|secret)_?(key|token|secret))$", re.I)
# An env may well have an argument such as `eos_token`, so under these names the value must look like a credential too.
_DOUBTFUL_KEY = re.compile(r"(token|secret|pwd)$", re.I)
_LIKE_A_CREDENTIAL = re.compile(r"(?=.*\d)(?=.*[a-z]{2})[\w.+/=~:-]{8,}", re.I)
_SHORTEST_SCRUBBED = 6

_references: dict[str, str] = {}  # for each value that this process has revealed


def reference(variable: str) -> str:
    return f"${{oc.env:{variable}}}"


def is_credential(key: str, value: str) -> bool:
    """Whether a config key holds a password or the like."""
    if key.startswith("hydra.job.env_set."):
        return bool(_CREDENTIAL_VARIABLE.search(key.rpartition(".")[2]))
    is_likely = _DOUBTFUL_KEY.search(key) and _LIKE_A_CREDENTIAL.fullmatch(value.strip("'\" "))
    return bool(_CREDENTIAL_KEY.search(key) or is_likely)


def withhold(key: str, value: str) -> str:
    """Text that was typed or written in a file, with any password in it replaced by a reference."""
    if value and is_credential(key, value) and "${" not in value:
        return set_aside(key, value)
    suffixes = itertools.chain([""], map("_{}".format, itertools.count(2)))
    return _URL_PASSWORD.sub(lambda found: found["before"] + set_aside(key + next(suffixes), found["password"]), value)


def set_aside(key: str, password: str) -> str:
    """Move a password into this process's environment, which the jobs that it launches inherit. Returns a reference."""
    variable = _TYPED + re.sub(r"\W", "_", key).upper()
    os.environ[variable] = password
    return reference(variable)


def reveal(values: Any) -> Any:
    """Nested plain data, with each reference replaced by its variable's value."""

    def read(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            what = "a password" if found[1].startswith(_TYPED) else f"the variable {found[1]}"
            raise ConfigError(f"This run needs {what}, which it does not store. Give it again: export {found[1]}=VALUE")
        _references[os.environ[found[1]]] = found[0]
        return os.environ[found[1]]

    def revealed(text: str) -> str:
        if (whole := REFERENCE.sub(read, text)) != text:
            _references[whole] = text
        return whole

    return map_text(revealed, values)


def forget() -> None:
    """Another run begins, whose values are not to be mistaken for those of the last."""
    _references.clear()


def conceal(values: Any) -> Any:
    """Nested plain data, with a reference again in place of each value that was revealed."""
    return map_text(lambda text: _references.get(text, text), values)


def scrub(text: str) -> str:
    """Text such as a traceback, without the values that were revealed. Very short ones would match by chance."""
    for value, stand_in in _references.items():
        for form in (value, repr(value)[1:-1], json.dumps(value)[1:-1], quote(value, safe="")):
            if len(value) >= _SHORTEST_SCRUBBED:
                text = text.replace(form, stand_in)
    return text


def unscrub(text: str) -> str:
    """The inverse of `scrub`, for the variables that are set."""
    return REFERENCE.sub(lambda found: os.environ.get(found[1], found[0]), text)


def occur_in(content: bytes) -> bool:
    return any(value.encode() in content for value in _references if len(value) >= _SHORTEST_SCRUBBED)


def names_a_credential(text: str) -> bool:
    """Whether the text refers to a variable whose name says that it holds a token or the like."""
    return any(map(_CREDENTIAL_VARIABLE.search, REFERENCE.findall(text)))


def fingerprints(values: Any) -> dict[str, str]:
    """A checksum of each variable that the values refer to, too short to give its value away.

    It tells apart runs that read different settings. A credential has none: renewing it makes no other experiment.
    """
    names = [name for name in REFERENCE.findall(str(values)) if not _CREDENTIAL_VARIABLE.search(name)]
    return {f"${name}": fingerprint(name) for name in names if name in os.environ}


def fingerprint(variable: str) -> str:
    return hashlib.sha256(os.environ[variable].encode()).hexdigest()[:4]


def redact(text: str) -> str:
    """The text with the password of each URL in it blotted out."""
    return _URL_PASSWORD.sub(lambda found: found["before"] + _HIDDEN, text)


def redact_argument(argument: str) -> str:
    """The same for an argument of a command, which may also be a `key=value` whose whole value is a password."""
    key, equals, value = argument.partition("=")
    return key + equals + _HIDDEN if equals and is_credential(key.lstrip("+-"), value) else redact(argument)


def is_redacted(text: str) -> bool:
    return any(found["password"] == _HIDDEN for found in _URL_PASSWORD.finditer(text))
