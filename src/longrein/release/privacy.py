"""Finding text that would tell a bundle's readers whose machine it came from."""

import getpass
import os
import re
import socket
from collections.abc import Iterable
from pathlib import Path

from longrein.store import secrets

_COMMON_NAMES = ("root", "user", "admin", "runner", "ubuntu", "localhost", "test", "data", "main", "python")
_NAMES = ("the user's name", "this machine's name")
_SHORTEST_NAME, _SHORTEST_SECRET = 4, 8
_HOME_FOLDER = rb"(?<![\w.])/(?:home|Users|scratch|mnt|gpfs|lustre)/\w"


class Leaks:
    """Finds this machine's user name, host name, paths and secrets in a file. `folders` are further paths to find."""

    def __init__(self, folders: Iterable[str | Path]) -> None:
        paths = {str(each) for each in (*folders, Path.home()) if len(Path(each).parts) > 1}
        found = {"an absolute path": [_HOME_FOLDER, *(rb"(?<![\w.])%b(?![\w-])" % _literal(each) for each in paths)]}
        for kind, name in zip(_NAMES, (getpass.getuser(), socket.gethostname()), strict=True):
            if len(short := name.partition(".")[0]) >= _SHORTEST_NAME and short not in _COMMON_NAMES:
                found[kind] = [rb"(?<!\w)%b(?!\w)" % _literal(short)]
        for variable, value in os.environ.items():
            if secrets.names_a_credential(secrets.reference(variable)) and len(value) >= _SHORTEST_SECRET:
                found[f"the value of {variable}"] = [_literal(value)]
        self._patterns = {kind: re.compile(b"|".join(patterns)) for kind, patterns in found.items()}

    def first_in(self, content: bytes) -> str | None:
        """Describe the first kind of leak found in the content, with its line number in a text, or return None."""
        is_text = b"\0" not in content[:4096]
        for kind, pattern in self._patterns.items():
            if (is_text or kind not in _NAMES) and (found := pattern.search(content)):  # A name may match by chance.
                line = content.count(b"\n", 0, found.start()) + 1
                return f"{kind}, in line {line}" if is_text else kind
        return "a URL with a password" if is_text and secrets.has_password(content.decode(errors="replace")) else None


def _literal(text: str) -> bytes:
    return re.escape(text.encode())
