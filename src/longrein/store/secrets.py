"""Keeping the passwords of URLs out of files and messages."""

import re

_BEFORE_THE_HOST = re.compile(r"(://[^\s:/@]*:)\S+@")
_IN_THE_QUERY = re.compile(r"""([?&](?:password|passwd|pwd)=)[^\s&'"]+""", re.IGNORECASE)


def redact(text: str) -> str:
    """Replace the password of any URL in the text by `***`."""
    return _IN_THE_QUERY.sub(r"\1***", _BEFORE_THE_HOST.sub(r"\1***@", text))


def is_redacted(text: str) -> bool:
    """Whether a password has been taken out of the text."""
    return "://" in text and (":***@" in text or "=***" in text)
