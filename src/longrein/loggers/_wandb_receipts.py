"""A local record of which log entries and media were sent to a run's page on wandb.

When a run is resumed, wandb reports at once how many entries it has. Their content is available only through a scan of
the history, which may lag behind. So each entry is noted here, with its number on the page, before it is sent.
"""

import json
from pathlib import Path
from typing import NamedTuple

from longrein.store import files


class Receipt(NamedTuple):
    entry: int  # wandb's own step
    step: int
    media: str | None = None  # an image's or histogram's name. If None, all metrics up to `step` were sent.


class Receipts:
    """A file whose first line names the page, as `entity/project/id`, and whose other lines are receipts."""

    def __init__(self, file: Path) -> None:
        self._file = file
        lines = file.read_text().split("\n")[:-1] if file.exists() else []  # A kill may have cut off the last line.
        self.page: str | None = json.loads(lines[0]) if lines else None
        self._receipts = [Receipt(*json.loads(line)) for line in lines[1:]]

    def arrived(self, page: str, entries: int) -> list[Receipt] | None:
        """The receipts for a page that has this many entries, or None if they do not account for all of them."""
        if not entries:
            return [Receipt(-1, -1)]
        if page != self.page or not self._receipts[0].entry < entries <= self._receipts[-1].entry + 1:
            return None
        return [receipt for receipt in self._receipts if receipt.entry < entries]

    def begin(self, page: str, receipts: list[Receipt]) -> None:
        """Rewrite the file with the receipts of the entries that the page has."""
        self.page, self._receipts = page, list(receipts)
        files.write_text(self._file, "".join(json.dumps(line) + "\n" for line in [page, *receipts]))

    def add(self, receipt: Receipt) -> None:
        self._receipts.append(receipt)
        with files.writing(self._file), self._file.open("a") as file:
            file.write(json.dumps(receipt) + "\n")
