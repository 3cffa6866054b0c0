"""Tables as plain text, Markdown, HTML, LaTeX or CSV. Cells are escaped, so none is read as markup or a formula."""

import csv
import html
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

MATH = "\ue000"  # It stands for each dollar sign around a formula that the user has asked for.
_FORMULA = re.compile(r"(?!-[\d.]+(e[+-]?\d+)?\Z)[=+\-@\t\r]")  # A negative number is not one.


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def trimmed(self) -> "Table":
        """Return the table without the columns that hold only empty strings."""
        kept = [index for index in range(len(self.header)) if any(row[index] != "" for row in self.rows)]
        return Table([self.header[index] for index in kept], [[row[index] for index in kept] for row in self.rows])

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

    def latex(self) -> str:
        """Return a `tabular` environment, which needs the booktabs package."""
        head, *body = (" & ".join(map(latex_text, line)) + r" \\" for line in (self.header, *self.rows))
        top = rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}"
        return "\n".join([top, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"])

    def csv(self) -> str:
        """Return CSV. Text that starts like a formula gets a leading quote, or a spreadsheet would run it."""
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(
            [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in line]
            for line in (self.header, *self.rows)
        )
        return text.getvalue()


def printable(cell: Any) -> str:
    """Return the cell as one line of text, without terminal control codes. None becomes a dash."""
    return "-" if cell is None else re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", str(cell))


def latex_text(cell: Any) -> str:
    """Escape the cell for LaTeX. Braces keep a leading [ from being read as an option of the preceding line break."""
    from pylatexenc.latexencode import RULE_DICT, UnicodeToLatexConversionRule, UnicodeToLatexEncoder

    bar_rule = UnicodeToLatexConversionRule(RULE_DICT, {ord("|"): r"\textbar"})
    encoder = UnicodeToLatexEncoder(
        conversion_rules=[bar_rule, "defaults"], unknown_char_policy="keep", unknown_char_warning=False
    )
    parts = printable(cell).split(MATH)
    parts[::2] = [re.sub("-(?=-)", "-{}", encoder.unicode_to_latex(part)) for part in parts[::2]]
    return "{" + "$".join(parts) + "}"


def markdown_text(cell: Any) -> str:
    """Escape the cell for Markdown. An underscore inside a word is not markup, so it is left alone."""
    parts = printable(cell).split(MATH)
    parts[::2] = [re.sub(r"([\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", part) for part in parts[::2]]
    parts[1::2] = [part.replace("|", r"\vert ").replace("<", r"\lt ") for part in parts[1::2]]
    return "$".join(parts)


def brief(text: str, digits: int = 3) -> str:
    """Round the long decimals in `text` to `digits` significant digits, not counting the leading nines of 0.99951."""

    def rounded(found: re.Match[str]) -> str:
        nines = re.match(r"0\.(9*)\d*$", found[0])
        return f"{float(found[0]):.{digits + (len(nines[1]) if nines else 0)}g}"

    return re.sub(r"(?<![\w./])\d{1,3}\.\d{7,}(?:e[-+]?\d+)?(?![\w./])", rounded, printable(text))
