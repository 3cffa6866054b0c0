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
from longrein.store.config_values import map_text

REFERENCE = re.compile(r"\$\{oc\.env:(\w+)\}")
_VARIABLE_PREFIX = "LONGREIN_SECRET_"  # the prefix of the variables that `set_aside` moves passwords into
_HIDDEN = "***"
# Matches the password in both `db://me:PASSWORD@host` and `db://host?password=PASSWORD`.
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

_references: dict[str, str] = {}  # maps each value that this process has revealed to the text that refers to it


def reference(variable: str) -> str:
    return f"${{oc.env:{variable}}}"


def is_credential(key: str, value: str) -> bool:
    """Whether a config key holds a password or the like."""
    if key.startswith("hydra.job.env_set."):
        return bool(_CREDENTIAL_VARIABLE.search(key.rpartition(".")[2]))
    is_likely = _DOUBTFUL_KEY.search(key) and _LIKE_A_CREDENTIAL.fullmatch(value.strip("'\" "))
    return bool(_CREDENTIAL_KEY.search(key) or is_likely)


def withhold(key: str, value: str) -> str:
    """Return the config value with any password in it replaced by a reference."""
    if value and is_credential(key, value) and "${" not in value:
        return set_aside(key, value)
    suffixes = itertools.chain([""], map("_{}".format, itertools.count(2)))
    return _URL_PASSWORD.sub(lambda found: found["before"] + set_aside(key + next(suffixes), found["password"]), value)


def set_aside(key: str, password: str) -> str:
    """Move a password into an environment variable, which launched jobs inherit, and return a reference to it."""
    variable = _VARIABLE_PREFIX + re.sub(r"\W", "_", key).upper()
    os.environ[variable] = password
    return reference(variable)


def reveal(values: Any) -> Any:
    """Replace each reference in nested data by the value of its environment variable."""

    def read(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            what = "a password" if found[1].startswith(_VARIABLE_PREFIX) else f"the variable {found[1]}"
            raise ConfigError(f"This run needs {what}, which it does not store. Give it again: export {found[1]}=VALUE")
        _references[os.environ[found[1]]] = found[0]
        return os.environ[found[1]]

    def revealed(text: str) -> str:
        if (whole := REFERENCE.sub(read, text)) != text:
            _references[whole] = text
        return whole

    return map_text(revealed, values)


def forget() -> None:
    """Forget the revealed values, so that a new run's values are not mistaken for the previous run's."""
    _references.clear()


def conceal(values: Any) -> Any:
    """Undo `reveal`: replace each string in nested data that equals a revealed value by its reference."""
    return map_text(lambda text: _references.get(text, text), values)


def scrub(text: str) -> str:
    """Replace the revealed values in a text by their references, except those short enough to match by chance."""
    for value, stand_in in _references.items():
        for form in (value, repr(value)[1:-1], json.dumps(value)[1:-1], quote(value, safe="")):
            if len(value) >= _SHORTEST_SCRUBBED:
                text = text.replace(form, stand_in)
    return text


def unscrub(text: str) -> str:
    """Undo `scrub`, for the variables that are set."""
    return REFERENCE.sub(lambda found: os.environ.get(found[1], found[0]), text)


def occur_in(content: bytes) -> bool:
    return any(value.encode() in content for value in _references if len(value) >= _SHORTEST_SCRUBBED)


def names_a_credential(text: str) -> bool:
    """Whether the text refers to a variable whose name says that it holds a token or the like."""
    return any(map(_CREDENTIAL_VARIABLE.search, REFERENCE.findall(text)))


def fingerprints(values: Any) -> dict[str, str]:
    """Return a checksum of each variable that the values refer to, too short to give its value away.

    The checksums tell apart runs that read different settings. Credentials are left out, because renewing one does not
    change the experiment.
    """
    names = [name for name in REFERENCE.findall(str(values)) if not _CREDENTIAL_VARIABLE.search(name)]
    return {f"${name}": fingerprint(name) for name in names if name in os.environ}


def fingerprint(variable: str) -> str:
    return hashlib.sha256(os.environ[variable].encode()).hexdigest()[:4]


def redact(text: str) -> str:
    """Replace the password of each URL in the text by asterisks."""
    return _URL_PASSWORD.sub(lambda found: found["before"] + _HIDDEN, text)


def redact_argument(argument: str) -> str:
    """Redact a command-line argument, including a `key=value` whose whole value is a password."""
    key, equals, value = argument.partition("=")
    return key + equals + _HIDDEN if equals and is_credential(key.lstrip("+-"), value) else redact(argument)


def is_redacted(text: str) -> bool:
    return any(found["password"] == _HIDDEN for found in _URL_PASSWORD.finditer(text))


def has_password(text: str) -> bool:
    """Whether the text contains a literal password. A reference such as `${oc.env:NAME}` does not count."""
    masked = re.sub(r"\$\{(?:oc\.env:)?[\w.]+\}", _HIDDEN, text)
    return redact(masked) != masked
