"""Guessing from the first lines of a text table how it is written."""

import csv
import re
from collections import Counter

from polars_loo.sources.columns import SPELLINGS, folded

Row = list[str]

_SEPARATORS = "\t;|,"
_KNOWN = {name for spellings in SPELLINGS.values() for name in spellings} | {"lp__"}
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_WORD = re.compile(r"\s*[^\W\d]")
_NO_WORD = re.compile(r"(?i)\s*(na|n/a|nan|null|none|inf|infinity|true|false)\s*")
# A row may have a million cells, and its first ones tell enough.
_CELLS_SEEN = 200


def split(text: str, separator: str) -> Row:
    if '"' not in text and separator != " ":
        return text.split(separator)
    try:
        return next(csv.reader([text.strip(" ")], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # The count of fields then shows that something is wrong.
        return [text]


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def is_word(cell: str) -> bool:
    """Whether a cell starts with a letter, and is neither a number nor the lack of one."""
    return bool(_WORD.match(cell)) and not _NO_WORD.fullmatch(cell)


def count_filled(cells: Row) -> int:
    return sum(1 for cell in cells if cell.strip())


def _numbers(row: Row) -> list[str]:
    return [cell.strip() for cell in row[:_CELLS_SEEN] if is_number(cell)]


def find_separator(texts: list[str]) -> str:
    """The one by which most lines have the same number of fields. Decimal commas lose a tie."""

    def agreeing(separator: str) -> int:
        widths = Counter(len(split(text, separator)) for text in texts if separator in text)
        return max((count for width, count in widths.items() if width > 1), default=0)

    best = max(_SEPARATORS, key=agreeing)
    if agreeing(best) < len(texts) / 2 < agreeing(" "):
        return " "
    return best if agreeing(best) else ","


def find_header(rows: list[Row]) -> int:
    """Its position. Titles above the header fill fewer cells than the table does."""
    filled = [count_filled(row) for row in rows]
    usual = max(filled, key=lambda count: (filled.count(count), count))
    # The column of row names has no name.
    candidates = [i for i, count in enumerate(filled) if count >= usual - 1]
    for i, row in enumerate(rows):
        if i in candidates and _numbers(row):
            if not is_number(row[0]) and filled[i] < usual:
                continue  # Such as "Exported, 2024".
            break
        if filled[i] > 1 and any(folded(cell) in _KNOWN for cell in row[:_CELLS_SEEN]):
            return i
    return next((i for i in candidates if filled[i] > 1), candidates[0])


def holds_values(header: Row) -> bool:
    """Whether what should be a header is a row of numbers. Whole ones may number the columns."""
    numbers = _numbers(header)
    return len(numbers) > len(header[:_CELLS_SEEN]) / 2 and not all(map(str.isdigit, numbers))


def lacks_row_names(header: Row, rows: list[Row]) -> bool:
    """R's `write.table` leaves the row names out of the header."""
    longer = [row for row in rows if len(row) == len(header) + 1 and row[-1].strip()]
    firsts = {row[0] for row in longer}
    # Whole numbers before a decimal comma would repeat.
    return len(firsts) == len(longer) >= max(2, len(rows) - 1)


def has_decimal_commas(rows: list[Row], separator: str) -> bool:
    """Semicolons go with decimal commas. Without them, `1,234` alone is not taken for one."""
    numbers = [number for row in rows for number in _numbers(row)]
    with_comma = [number for number in numbers if "," in number]
    with_point = [number for number in numbers if "." in number]
    if separator == ";":
        return len(with_comma) >= len(with_point)
    return len(with_comma) > len(with_point) and not all(map(_THOUSANDS.fullmatch, with_comma))
