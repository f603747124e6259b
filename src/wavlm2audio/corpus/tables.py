"""Tables as people save them, and as spreadsheets open them."""

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from wavlm2audio.errors import InputError
from wavlm2audio.storage.writing import atomic

Row = dict[str, str]

_HEADER_WITHIN = 50
_TOTAL = re.compile(r"((grand|sub|sous)[ -]?)?(tota(ls?|ux)( g.n.ral)?|sum|somme)\W*", re.I)
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


@contextmanager
def open_text(path: Path) -> Iterator[io.TextIOWrapper]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as a table: {error}.") from error


def _names(cells: Sequence[str]) -> list[str]:
    return [cell.strip().strip('"').strip().lower().replace(" ", "_") for cell in cells]


def lines(path: Path) -> Iterator[str]:
    with open_text(path) as file:
        yield from filter(None, map(str.strip, file))


def keyed(path: Path) -> dict[str, str]:
    """Kaldi's kind of table: a key, then the rest of the line."""
    return {key: "".join(rest) for key, *rest in (line.split(None, 1) for line in lines(path))}


def has_column(path: Path, name: str) -> bool:
    top = itertools.islice(lines(path), _HEADER_WITHIN)
    return any(name in _names(re.split(r"[\t,;|]", line)) for line in top)


def _is_total(row: Row, keys: Collection[str]) -> bool:
    """A spreadsheet's last line: a label, and no file's name."""
    named = next(row[key] for key in keys if key in row)
    labelled = _TOTAL.fullmatch(next(filter(None, row.values())))
    return bool(labelled) and (named in ("", labelled[0]) or named.isdigit())  # type: ignore[index]


def read(path: Path, keys: Collection[str], *, quoted: bool = True) -> Iterator[Row]:
    """Rows by lower-case column name. The header is the first line with a column in `keys`.

    Unless `quoted`, quotes in a tab-separated table are literal, as in Common Voice.
    """
    with open_text(path) as file:
        top = enumerate(itertools.islice(file, _HEADER_WITHIN), 1)
        for (number, line), separator in ((entry, s) for entry in top for s in "\t,;|"):  # noqa: B007
            header = _names(next(csv.reader([line], delimiter=separator), []))
            if any(key in header for key in keys):
                break
        else:
            raise InputError(f"{path} has no column named {' or '.join(keys)}.")
        if repeated := [name for name in header if name and header.count(name) > 1]:
            raise InputError(f"{path} has two columns named {repeated[0]}.")
        # A spreadsheet that quoted the header has quoted everything.
        literal = not quoted and separator == "\t" and not line.startswith('"')
        rows = csv.reader(
            file,
            delimiter=separator,
            quoting=csv.QUOTE_NONE if literal else csv.QUOTE_MINIMAL,
            skipinitialspace=True,
            strict=True,
        )
        for cells in rows:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise InputError(
                    f"{path}, line {number + rows.line_num}: {len(cells)} cells under "
                    f"{len(header)} columns."
                )
            if any(cell.strip() for cell in cells) and _names(cells) != header:
                values = (cell.strip() for cell in cells)
                row = dict.fromkeys(header, "") | dict(zip(header, values, strict=False))
                if any(row.values()) and _is_total(row, keys):
                    continue
                yield {name: _restored(cell) for name, cell in row.items()} if quoted else row


def _restored(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _as_text(value: object) -> object:
    """A leading apostrophe stops a spreadsheet from running text as a formula."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def write(
    path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]], separator: str = "\t"
) -> None:
    with (
        atomic(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file, delimiter=separator, lineterminator="\n")
        writer.writerow(map(_as_text, columns))
        writer.writerows([_as_text(row.get(name)) for name in columns] for row in rows)
