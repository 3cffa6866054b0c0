"""A record of the files that Longrein wrote into a folder where the user may keep files too."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from longrein.errors import ConfigError
from longrein.store import files

NAME = ".written.jsonl"


class Ledger:
    """Writes and deletes files in a folder, without ever touching a file of the user's.

    A file is ours only if it is recorded here and still has the recorded content. Files are named by their path from
    the folder. Each is recorded before it is put in place, so that no crash leaves a file of ours unrecorded.
    """

    def __init__(self, folder: Path, inherited: Iterable[str] = ()) -> None:
        """Read the ledger. `inherited` files count as ours as they are now: a release without a ledger wrote them."""
        self.folder, self._file = folder, folder / NAME
        self._digests = {name: {_digest((folder / name).read_bytes())} for name in inherited}
        if self._file.exists():
            for line in self._file.read_bytes().splitlines():
                with suppress(ValueError):  # A full disk may have cut the line off, before its file was written.
                    name, digest = json.loads(line)
                    self._digests.setdefault(name, set()).add(digest)

    def names(self) -> list[str]:
        """The recorded files that still exist."""
        return [name for name in self._digests if (self.folder / name).is_file()]

    def owns(self, name: str) -> bool:
        path = self.folder / name
        return name in self._digests and path.is_file() and _digest(path.read_bytes()) in self._digests[name]

    def require_free(self, names: Iterable[str], advice: str) -> None:
        """Raise if writing one of these would replace a file that is not ours."""
        if taken := [name for name in names if (self.folder / name).exists() and not self.owns(name)]:
            raise ConfigError(
                f"{self.folder} holds {', '.join(taken[:8])}, which Longrein has no record of writing, or which "
                f"changed since. Nothing was replaced. {advice}"
            )

    def write(self, contents: Mapping[str, bytes], advice: str = "Move it away.") -> None:
        """Write all of these files or, if the disk is full, none."""
        self.require_free(contents, advice)
        with files.new_folders([(self.folder / name).parent for name in contents]), ExitStack() as renames:
            for name, content in contents.items():
                file = renames.enter_context(files.atomic(self.folder / name))
                file.write(content)
                file.flush()
            self._record(contents)

    def _record(self, contents: Mapping[str, bytes]) -> None:
        new = [(name, _digest(content)) for name, content in contents.items()]
        for name, digest in new:
            self._digests.setdefault(name, set()).add(digest)
        if self._file.exists():
            with files.writing(self._file), self._file.open("a", encoding="utf-8") as file:
                file.write(_lines(new))
        else:
            files.write_text(self._file, _lines((name, each) for name, seen in self._digests.items() for each in seen))

    def remove(self, names: Iterable[str]) -> None:
        """Delete the named files, skipping any that is not ours."""
        for name in filter(self.owns, names):
            with files.writing(self.folder / name):
                (self.folder / name).unlink()


def _lines(entries: Iterable[tuple[str, str]]) -> str:
    """Format entries as JSON lines. The line break comes first, so that a cut-off line does not spoil the next."""
    return "".join(f"\n{json.dumps(entry)}" for entry in entries)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
