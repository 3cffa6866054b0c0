"""Reading the CSV file of reference scores, as people and spreadsheets write it."""

import csv
import io
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from longrein.errors import ConfigError
from longrein.report.grouping import Group

_COLUMNS = ("env", "low", "high")
_DELIMITERS = ",;\t|"
_THOUSANDS_MARKS = {".": ",", ",": "."}  # for each decimal mark


class _Row(NamedTuple):
    line: int
    env: str
    ends: tuple[str, str]


def ranges(path: Path, groups: Sequence[Group]) -> dict[str, tuple[float, float]]:
    """Read the returns that score 0 and 1 on each env from a CSV file. An env's id stands for all its variants."""
    given = read(path)
    names = {
        group.env: next(filter(given.__contains__, (group.env, group.first_name)), group.settings["env.id"])
        for group in groups
        if group.counted
    }
    if lacking := [env for env, name in names.items() if name not in given]:
        raise ConfigError(f"{path} has no row for {'; '.join(lacking)}.")
    return {env: given[name] for env, name in names.items()}


def read(path: Path) -> dict[str, tuple[float, float]]:
    """Return the low and the high score of each env in the file."""
    try:
        delimiter, rows = _table(path, path.expanduser().read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeDecodeError, csv.Error) as error:
        raise ConfigError(f"{path} should be a CSV file in UTF-8: {error}") from error
    marks = _decimal_marks([cell for row in rows for cell in row.ends], delimiter)
    scores: dict[str, tuple[float, float]] = {}
    for row in rows:
        where = f"{path}, line {row.line}"
        if not row.env:
            raise ConfigError(f"{where} has scores, but names no env.")
        low, high = (_number(cell, marks, where) for cell in row.ends)
        if not -math.inf < low < high < math.inf:
            raise ConfigError(f"{where}: low should be below high, but they are {row.ends[0]} and {row.ends[1]}.")
        if scores.setdefault(row.env, (low, high)) != (low, high):
            raise ConfigError(f"{where}: {row.env} has other scores on an earlier line. Keep one of the two.")
    return scores


def _table(path: Path, text: str) -> tuple[str, list[_Row]]:
    """Find the delimiter with which some line names the required columns. Return it, and the rows below that line."""
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        for index, (line, cells) in enumerate(lines):
            header = [cell.lower() for cell in cells]
            if set(_COLUMNS) <= set(header):
                if repeated := [name for name in _COLUMNS if header.count(name) > 1]:
                    raise ConfigError(f"{path}, line {line}: there are two columns named {repeated[0]}. Keep one.")
                return delimiter, _rows(path, header, lines[index + 1 :])
    raise ConfigError(f"{path} should have a line that names the columns env, low and high, such as: env,low,high")


def _rows(path: Path, header: list[str], lines: list[tuple[int, list[str]]]) -> list[_Row]:
    width = max(index for index, name in enumerate(header) if name) + 1
    rows = []
    for line, cells in lines:
        if any(cells[width:]):
            raise ConfigError(
                f"{path}, line {line} has more cells than the header: {cells}. "
                "Give low and high as two plain numbers, such as 1234.5."
            )
        named = dict(zip(header, cells, strict=False))
        env, low, high = (named.get(name, "") for name in _COLUMNS)
        if (low or high) and [env.lower(), low.lower(), high.lower()] != list(_COLUMNS):
            rows.append(_Row(line, env, (low, high)))
    return rows


def _decimal_marks(cells: list[str], delimiter: str) -> list[str]:
    """Return the decimal marks that the file may be using. Semicolons as delimiters suggest decimal commas."""
    if delimiter != ";" and not any("," in cell for cell in cells):
        return ["."]
    fitting = [mark for mark in _THOUSANDS_MARKS if all(_parse(cell, mark) is not None for cell in cells)]
    return fitting or list(_THOUSANDS_MARKS)


def _number(cell: str, marks: list[str], where: str) -> float:
    readings = sorted({value for mark in marks if (value := _parse(cell, mark)) is not None}, key=abs)
    if not readings:
        raise ConfigError(f"{where}: '{cell}' is not a number. Give low and high as two plain numbers, such as 1234.5.")
    if len(readings) > 1:
        raise ConfigError(
            f"{where}: '{cell}' could mean {readings[0]:g} or {readings[1]:g}. "
            f"Write {cell}0 for the first, or {readings[1]:g} for the second."
        )
    return readings[0]


def _parse(cell: str, mark: str) -> float | None:
    """Parse `cell` with this decimal mark, or return None. Its digits may be grouped in thousands."""
    grouping = rf"[{_THOUSANDS_MARKS[mark]}\s'\u2019]"
    cell = cell.replace("\N{MINUS SIGN}", "-")
    whole = rf"[1-9]\d{{0,2}}({grouping}\d{{3}})+|\d+|(?=[{mark}]\d)"
    if not re.fullmatch(rf"[-+]?({whole})([{mark}]\d*)?([eE][-+]?\d+)?", cell):
        return None
    return float(re.sub(grouping, "", cell).replace(mark, "."))
