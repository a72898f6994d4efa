"""How a table was saved: its separator, its decimal mark, and the lines above its first row."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from gpusketch.io.dataset import DataError, ReadOptions, open_text

SEPARATORS = "\t", ";", "|", ",", " "
SAMPLED_LINES = 60
NUMBER = re.compile(r"[+-]?((\d[\d.,]*|[.,]\d+)(e[+-]?\d+)?|inf|infinity|nan)", re.IGNORECASE)
MISSING = re.compile(r"#?n/?a|null|none|[?-]|#\S+[!?]", re.IGNORECASE)
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


def is_blank(line: str) -> bool:
    """Spreadsheets save an empty row as separators alone."""
    return not line.lstrip(' \t\n,;|"')


def is_number(cell: str) -> bool:
    return NUMBER.fullmatch(cell) is not None


def split_cells(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """The cells of each row that has any, with the number of its last line."""
    reader = csv.reader(
        (line.strip() if separator == " " else line for line in lines), delimiter=separator, skipinitialspace=True
    )
    for cells in reader:
        if not all(map(is_blank, cells)):
            yield reader.line_num, [cell.strip() for cell in cells]


@dataclass(frozen=True)
class TableLayout:
    separator: str
    decimal: str
    skipped_lines: int
    names: list[str] | None
    width: int
    """Cells in a row, with the empty ones that trailing separators make."""
    kept: list[int]
    label: int | None
    padding: range
    notes: list[str]

    def describe(self, column: int) -> str:
        return f"column {column + 1}" + (
            f" ({self.names[column]!r})" if self.names and column < len(self.names) else ""
        )


def find_layout(path: Path, options: ReadOptions) -> TableLayout:
    lines = _first_lines(path)
    separator = max(SEPARATORS, key=lambda each: _fit_of(each, lines))
    rows = list(split_cells(lines, separator))
    start = _first_data_row(rows, options.header)
    data = [cells for _, cells in rows[start:]]
    width = len(data[0])
    header = _header(rows[start - 1], data, separator) if start else None
    used = max(map(_filled_width, [*data[:1], *(cells for cells in data if len(cells) == width), header or []]))
    names = header[:used] if header else None
    kept, label = options.split_columns(used, names)
    notes = [f"took line {rows[start - 1][0]} for the header"] if names else []
    if titles := start - bool(names):
        notes.append(f"took {titles} line(s) of text at the top for a title")
    if used < width:
        notes.append(f"left out {width - used} empty column(s) at the end")
    if names and not names[0] and kept[0] == 0 and len(kept) > 1 and all(names[1:]):  # as pandas and R write them
        kept = kept[1:]
        notes.append("left out the unnamed first column, as row labels")
    if options.header is None and not names:
        _refuse_numbered_columns(rows[start][0], data, kept)
    skipped = rows[start - 1][0] if start else 0
    decimal = (
        "."
        if separator == "," and not any("," in cell for cell in _cells(data, kept))
        else _decimal_mark(path, separator, skipped, kept)
    )
    return TableLayout(separator, decimal, skipped, names, width, kept, label, range(used, width), notes)


def _first_lines(path: Path) -> list[str]:
    lines, filled = [], 0
    with open_text(path) as file:
        for line in file:
            lines.append(line)
            if (filled := filled + (not is_blank(line))) == SAMPLED_LINES:
                break
    if not filled:
        raise DataError("it holds no rows")
    return lines


def _fit_of(separator: str, lines: list[str]) -> tuple[int, int]:
    """First, how many lines it splits into cells among which is a number. Then, its place in `SEPARATORS`."""
    try:
        rows = [cells for _, cells in split_cells(lines, separator)]
    except csv.Error:  # the whole line as one cell is past the module's limit
        return -1, 0
    splitting = sum(len(cells) > 1 and any(map(is_number, cells)) for cells in rows)
    return (2 * splitting >= len(rows)) + 0, -SEPARATORS.index(separator)


def _holds_values(cells: list[str]) -> bool:
    return any(map(is_number, cells)) or all(MISSING.fullmatch(cell) for cell in cells if cell)


def _first_data_row(rows: list[tuple[int, list[str]]], header: bool | None) -> int:
    if header is False:
        return 0
    is_comment = [cells[0].split()[:1] == ["#"] for _, cells in rows]  # and not #DIV/0!
    start = next((i for i, (_, cells) in enumerate(rows) if _holds_values(cells) and not is_comment[i]), len(rows))
    if (
        header
        and start < len(rows)
        and not (start and _filled_width(rows[start - 1][1]) >= _filled_width(rows[start][1]))
    ):
        start += 1  # the header itself holds numbers
    if start == len(rows):
        raise DataError("it holds no rows of numbers")
    return start


def _filled_width(cells: list[str]) -> int:
    return max((i + 1 for i, cell in enumerate(cells) if cell), default=0)


def _header(row: tuple[int, list[str]], data: list[list[str]], separator: str) -> list[str] | None:
    """The line above the data, unless it is a title."""
    (line, cells), width = row, max(_filled_width(cells) for cells in data if len(cells) == len(data[0]))
    is_comment = cells[0].startswith("#")
    cells = cells[1:] if cells[0] == "#" and separator == " " else [cells[0].lstrip("# ") or cells[0], *cells[1:]]
    if width <= _filled_width(cells) <= len(data[0]):
        return cells
    if _filled_width(cells) <= max(1, width // 2) or is_comment or separator == " ":
        return None
    raise DataError(f"row {line} has {_filled_width(cells)} names, and the rows below it have {width} cells")


def _cells(rows: Iterable[list[str]], columns: list[int]) -> Iterator[str]:
    return (cells[column] for cells in rows for column in columns if column < len(cells))


def _refuse_numbered_columns(line: int, data: list[list[str]], kept: list[int]) -> None:
    """pandas names columns 0, 1, 2 and so on, and that could as well be a row."""
    first = list(_cells(data[:1], kept))
    counts_up = any(first == [str(column + shift) for column in kept] for shift in {0, 1, -kept[0], 1 - kept[0]})
    if counts_up and (len(kept) > 4 or not all(cell.lstrip("+-").isdigit() for cell in _cells(data[1:], kept))):
        raise DataError(
            f"row {line} counts up from {first[0]}, so it may name the columns: pass --header or --no-header"
        )


def _decimal_mark(path: Path, separator: str, skipped: int, kept: list[int]) -> str:
    """From the first cell that leaves no doubt. 1,234 does leave some, and so does 1.234 between semicolons."""
    usual, doubtful = "," if separator == ";" else ".", None
    with open_text(path) as file:
        marked = (line if "." in line or "," in line else "\n" for line in islice(file, skipped, None))
        for line, cells in split_cells(chain(["\n"] * skipped, marked), separator):
            for cell in _cells([cells], kept):
                mark = max(".,", key=cell.rfind)
                if mark in cell and is_number(cell):
                    if mark == usual or not THOUSANDS.fullmatch(cell):
                        return mark
                    doubtful = doubtful or (line, cell)
    if doubtful:
        raise DataError(
            f"row {doubtful[0]}: {doubtful[1]!r} may hold a decimal mark or a thousands separator, and no cell tells "
            "which: save the file without thousands separators, or with commas between cells and decimal points"
        )
    return "."
