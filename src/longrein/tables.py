"""Tables as text. Whatever a cell holds stays text."""

import csv
import html
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def plain(self) -> str:
        lines = [[printable(cell) for cell in line] for line in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

    def markdown(self) -> str:
        lines = [[markdown_text(cell) for cell in line] for line in (self.header, *self.rows)]
        lines.insert(1, ["---"] * len(self.header))
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    def html(self) -> str:
        def line(tag: str, cells: Sequence[Any]) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(printable(cell))}</{tag}>" for cell in cells) + "</tr>"

        return "\n".join(["<table>", line("th", self.header), *(line("td", row) for row in self.rows), "</table>"])

    def csv(self) -> str:
        """A spreadsheet would run text that starts like a formula, so such text gets a leading quote."""
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(
            [f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell for cell in line]
            for line in (self.header, *self.rows)
        )
        return text.getvalue()


def printable(cell: Any) -> str:
    """On one line, without a terminal's control codes."""
    return "-" if cell is None else re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", str(cell))


def markdown_text(cell: Any) -> str:
    """An underscore inside a word means nothing to Markdown, and is left as it is."""
    return re.sub(r"([\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", printable(cell))
