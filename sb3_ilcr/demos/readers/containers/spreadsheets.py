"""CSV and xlsx files, as tables."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from itertools import islice, zip_longest
from typing import IO, Any

import numpy as np

from sb3_ilcr.demos.readers.common import Budget, NoRecordingError, Reading, listed, natural_order, require
from sb3_ilcr.demos.readers.layouts.roles import is_wanted, names_a_recording
from sb3_ilcr.demos.readers.plain import Table

_MAX_TITLE_LINES = 50
_BYTES_PER_LINE = 64
_DELIMITERS = "\t;|,"
_VALUE = re.compile(r"[-+\u2212]?[.,]?\d[\d.,]*([eE][-+]?\d+)?|\w*[\[(][-+\d\s.\[].*|true|false", re.I | re.S)


def _named_header(rows: Sequence[list[str]], reading: Reading) -> int | None:
    """The first row that names both observations and actions."""
    return next((number for number, row in enumerate(rows) if names_a_recording(row, reading.choices)), None)


def _other_header(rows: Sequence[list[str]], where: str) -> tuple[int | None, int]:
    """Where no name is known: the header, if there is one, and the first row of values."""
    header = None
    for number, row in enumerate(rows):
        cells = list(filter(None, row))
        n_values = sum(bool(_VALUE.fullmatch(cell)) for cell in cells)
        is_numbering = len(cells) > 1 and cells == list(map(str, range(len(cells))))  # The header that pandas makes up
        as_wide = len(row) == len(rows[-1])
        if not (is_numbering and header is None) and (2 * n_values > len(cells) or (as_wide and n_values > 1)):
            return header, number
        if cells and as_wide:
            if header is not None and n_values and len(cells) > 2:
                return header, number
            header = number
    raise NoRecordingError(
        f"{where}: no header names the observation and action columns, and no row holds numbers. Start the table with "
        "a line such as episode,obs_0,obs_1,action and save it as CSV UTF-8."
    )


def _cells(line: str, delimiter: str) -> list[str]:
    line = line.lstrip("#")  # np.savetxt writes the header as a comment
    if delimiter == " ":
        return line.split()
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def _find_header(lines: list[str], reading: Reading, where: str) -> tuple[str, list[Any], int]:
    """The delimiter, the names of the columns, and the index of the line at which their values start."""
    numbers = list(islice((n for n, line in enumerate(lines) if line.strip(f" {_DELIMITERS}")), _MAX_TITLE_LINES))
    if not numbers:
        raise NoRecordingError(f"{where}: the file is empty but for blank lines. Copy or record it again.")
    top = [lines[number] for number in numbers]
    text = "".join(top)
    for delimiter in [*sorted(filter(text.count, _DELIMITERS), key=text.count, reverse=True), " "]:
        if delimiter == " " and any(mark in top[-1] for mark in _DELIMITERS):
            break
        if (header := _named_header([_cells(line, delimiter) for line in top], reading)) is not None:
            return delimiter, _cells(top[header], delimiter), numbers[header] + 1
    unquoted = re.sub(r'"[^"]*"', "", "".join(top[-3:]))
    delimiter = next((mark for mark in _DELIMITERS if mark in unquoted), " ")
    rows = [_cells(line, delimiter) for line in top]
    header, start = _other_header(rows, where)
    return delimiter, list(range(len(rows[start]))) if header is None else rows[header], numbers[start]


def read_text(file: IO[bytes], budget: Budget, where: str) -> str:
    budget.check(file.seek(0, io.SEEK_END), where)
    file.seek(0)
    with io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace") as text:
        return text.read()


def read_csv(file: IO[bytes], reading: Reading, where: str) -> Table:
    text = read_text(file, reading.budget, where)
    reading.budget.check(len(text) + _BYTES_PER_LINE * text.count("\n"), where)
    lines = text.replace("\0", "?").split("\n")
    del text
    delimiter, names, start = _find_header(lines, reading, where)
    if n_titles := sum(bool(line.strip()) for line in lines[:start]) - isinstance(names[0], str):
        reading.note(f"Skipped {n_titles} line(s) above the table.")
    reading.budget.spend((len(lines) - start, len(names)), np.float64, where)
    if delimiter == " ":
        lines = [" ".join(line.split()) for line in lines]
    rows, numbers = _rows(lines, start, delimiter, names, reading, where)
    if not rows:
        raise ValueError(f"{where}: the table is empty below its header. Add a row per step.")
    body = "\n".join(rows)
    del lines, rows
    decimal = _decimal_mark(body, delimiter)
    import pandas as pd  # Not before now, since a folder's text files are often no tables

    # Before 3.1, pandas can be off in the last digit unless it is asked.
    exact = {"float_precision": "round_trip"} if natural_order(pd.__version__) < natural_order("3.1") else {}
    frame = pd.read_csv(
        io.BytesIO(body.encode()),
        sep=delimiter,
        header=None,
        names=range(len(names)),
        decimal=decimal or ".",
        dtype=None if decimal else object,
        skipinitialspace=True,
        keep_default_na=False,
        na_values=[""],
        low_memory=False,
        **exact,
    )
    if len(frame) != len(numbers):
        raise ValueError(f"{where}: {len(numbers)} lines gave {len(frame)} rows. Check the table's quotes.")
    return Table(names, (frame[column].to_numpy() for column in frame), numbers, "line", decimal)


def _rows(
    lines: list[str], start: int, delimiter: str, names: list[Any], reading: Reading, where: str
) -> tuple[list[str], list[int]]:
    """The rows that hold values, and their line numbers. pandas would pad a short row and follow a stray quote."""
    rows, numbers, comments = [], [], []
    width, blank = len(names), f' \t"{delimiter}'
    least = max(n for n, name in enumerate(names, 1) if name != "")
    remaining = enumerate(islice(lines, start, None), start + 1)
    for number, line in remaining:
        if not line.strip(blank):
            continue
        if (
            line[0] == "#"
            and (line[1:2] in " #" or delimiter not in line)
            and not re.match(r"#+[A-Z/0]+\b|##+\W", line)
        ):
            comments.append(number)
            continue
        if '"' in line or line.count(delimiter) + 1 != width:
            cells = _quoted_row(line, (text for _, text in remaining), delimiter, width, f"{where}, line {number}")
            if any(cell.strip() for cell in cells[width:]) or not _is_whole(cells, names[:least], reading):
                raise ValueError(
                    f"{where}, line {number}: {len(cells)} cells under a header of {width}. Complete the row if it "
                    "is cut off; with decimal commas, separate the cells with semicolons."
                )
            quoted = ('"' + cell.replace('"', '""') + '"' for cell in cells[:width])
            line = delimiter.join(quoted)
        rows.append(line)
        numbers.append(number)
    if comments:
        reading.warn(f"{where}: skipped the comments on line(s) {listed(comments)}.")
    return rows, numbers


def _is_whole(cells: list[str], names: list[Any], reading: Reading) -> bool:
    """Whether a row lacks at most remarks at its end."""
    return not any(is_wanted(name, reading.choices) for name in names[len(cells) :])


def _quoted_row(line: str, later: Iterable[str], delimiter: str, width: int, where: str) -> list[str]:
    """Split a row, whose quoted cells may go on over the later lines."""

    def pieces() -> Iterable[str]:
        yield line + "\n"
        for text in later:
            if min(line.count(delimiter), text.count(delimiter)) >= width - 1 > 0 and "[" not in line:
                return  # That is a row, and no part of a remark
            yield text + "\n"

    try:
        return next(csv.reader(pieces(), delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise ValueError(
            f"{where}: a quote is not closed at the end of its cell ({error}). Fix or remove it."
        ) from None


def _decimal_mark(body: str, delimiter: str) -> str:
    """The table's one decimal mark, or "" if each cell must be looked at."""
    marks = [mark for mark in ".," if mark != delimiter and mark in body]
    if delimiter == "," or not marks:
        return "."
    edge, mark = rf'[\s"{re.escape(delimiter)}]', re.escape(marks[0])
    no_thousands = rf"(^|{edge})-?(\d*{mark}(\d\d?|\d{{4,}})|(0|\d{{4,}}){mark}\d+)([eE][-+\d]+)?({edge}|$)"
    return marks[0] if len(marks) == 1 and re.search(no_thousands, body) else ""


def read_xlsx(file: IO[bytes], reading: Reading, where: str) -> Table | dict[str, Table]:
    """Read the sheets whose header names a recording or, if none does, all that hold numbers."""
    book = require("openpyxl", "openpyxl", where).load_workbook(file, read_only=True, data_only=True)
    sheets, named = {}, {}
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # Some programs declare too few rows
        rows = {}
        for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
            reading.budget.spend([len(row), 4], np.int64, where)
            if any(cell is not None and str(cell).strip() for cell in row):
                rows[number] = row
        width = max(map(len, rows.values()), default=0)
        top = [_texts(row, width) for row in islice(rows.values(), _MAX_TITLE_LINES)]
        if (header := _named_header(top, reading)) is not None:
            named[sheet.title] = _sheet_table(rows, top[header], header + 1, reading, where)
        elif any(isinstance(cell, int | float) for row in rows.values() for cell in row):
            sheets[sheet.title] = rows, top
    for title, (rows, top) in ({} if named else sheets).items():
        header, start = _other_header(top, where)
        named[title] = _sheet_table(rows, range(len(top[0])) if header is None else top[header], start, reading, where)
    if not named:
        raise NoRecordingError(f"{where}: none of the sheets {listed(book.sheetnames)} holds a table of numbers.")
    if others := [title for title in book.sheetnames if title not in named]:
        say = reading.warn if sheets.keys() & others else reading.note
        say(f"{where}: skipped the sheet(s) {listed(others)}, where no header names observations and actions.")
    return next(iter(named.values())) if len(named) == 1 else named


def _texts(row: tuple, width: int) -> list[str]:
    return ["" if cell is None else str(cell).strip() for cell in row] + [""] * (width - len(row))


def _sheet_table(rows: dict[int, tuple], names: Sequence[Any], start: int, reading: Reading, where: str) -> Table:
    if len(rows) == start:
        raise ValueError(f"{where}: the table is empty below its header. Add a row per step.")
    reading.budget.check(8 * len(rows) * len(names), where)
    columns = zip_longest(names, *islice(rows.values(), start, None))
    return Table(names, (np.array(column[1:], dtype=object) for column in columns), list(rows)[start:], decimal="")
