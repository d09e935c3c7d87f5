"""A table's cells as ids, labels and numbers, with errors that name the cell.

Arrow's `to_numpy`, `array` and scalars import pandas, which takes longer than reading a connectome,
so arrays cross between Arrow and NumPy through `_to_numpy` and `_to_arrow` instead.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Where = str | Sequence[str] | Mapping[str, Any]

_EXACT_IN_FLOAT = 2**53
_INTEGER = r"^(0|-?[1-9]\d{0,18})$"
_FROM_FLOAT = r"^(\d([.,]\d+[eE]\+?|[eE]\+)\d+|\d{16,}\.0*)$"
_SAVED_BY_NUMPY = r"^\d\.\d{18}e\+(0\d|1[0-4])$"  # the default of savetxt, which loses no digit at this size
_DATE_CELL = r"^\d{4}-\d\d-\d\d 00:00:00$"  # a spreadsheet turns a name such as SEP1 into a date
_WITH_THOUSANDS = r"^\d{1,3}(([,\x{a0}]\d{3})+|([. ]\d{3}){2,})$"
_NO_VALUE = r"(?i)^(|na|n/a|nan|null|none)$"
_SPREADSHEET_ERROR = r"^#(N/A|[A-Z/0]+[!?])$"
_FROM_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # as East Asian keyboards type digits
_MANGLED = (
    "but a spreadsheet or a float column has rounded it and its last digits are lost. "
    "Export the table again with the ids as text or 64-bit integers"
)


def fold(text: str) -> str:
    """A name or a keyword without its letter case, spacing and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", text).casefold())


def listed(items: Iterable[Any], most: int = 12) -> str:
    """The first `most` items for a message, and how many more there are."""
    names = [str(item) for item in items]
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def parse_where(where: Where | None) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """By role, the columns to read and their accepted values, from "column=value", a list of those, or a mapping."""
    accepted: dict[str, list[str]] = {}
    if isinstance(where, Mapping):
        accepted = {name: [str(item) for item in np.atleast_1d(value)] for name, value in where.items()}
    else:
        for condition in [where] if isinstance(where, str) else where or ():
            name, equals, value = condition.partition("=")
            if not (equals and name.strip()):
                raise ValueError(f"the condition {condition!r} is not of the form column=value")
            accepted.setdefault(name.strip(), []).append(value.strip())
    # These roles end in "=", so that they cannot clash with a role such as "id".
    return {f"{name}=": [name] for name in accepted}, {f"{name}=": values for name, values in accepted.items()}


@dataclass(frozen=True)
class Table:
    """Columns by role, such as "pre", whatever the file calls them."""

    source: str
    names: Sequence[str]  # all of the file's columns
    headers: Mapping[str, str]  # role -> the file's name for the column
    cells: pa.Table  # a column per role
    rows: np.ndarray | None = field(default=None, repr=False)  # places in the file, once some are dropped

    @classmethod
    def of(cls, source: str, names: Sequence[str], places: Mapping[str, int], cells: pa.Table) -> Self:
        """From the `cells` of the columns at `places`, without the padding around texts and without empty rows."""
        headers = {role: names[place] for role, place in places.items()}
        return cls(source, names, headers, cells.rename_columns(list(headers)))._tidied()

    def __len__(self) -> int:
        return self.cells.num_rows

    def __contains__(self, role: str) -> bool:
        return role in self.headers

    def labels(self, role: str) -> tuple[list[str], np.ndarray]:
        """The column's distinct texts, and each row's index into them."""
        values, codes = self._distinct(role)
        return _texts(values), codes

    def ids(self, role: str) -> tuple[np.ndarray, np.ndarray]:
        """The column's distinct ids, as int64 or else as text, and each row's index into them."""
        values, codes = self._distinct(role)
        if pa.types.is_floating(values.type):
            exact = 2.0 ** (np.finfo(f"f{values.type.byte_width}").nmant + 1)
            self.refuse(role, np.abs(self.numbers(role)) >= exact, f"expected an id, {_MANGLED}")
            return np.unique(self.integers(role), return_inverse=True)
        if values.null_count or not pa.types.is_signed_integer(values.type):
            values = self._written_ids(role, values.cast(pa.string()), codes)
        if pa.types.is_string(values.type):
            return np.array(_texts(values), dtype=str), codes
        ids = _to_numpy(values).astype(np.int64)
        if len(ids) > 1:  # one id may end in zeros by chance
            self.refuse_rounded(role, ids)
        return ids, codes

    def refuse_rounded(self, role: str, ids: np.ndarray) -> None:
        """Raise an error if the column's distinct `ids` are long and have all lost their last digits."""
        if ids.dtype.kind != "i" or not np.all(ids >= 10**17):
            return
        # At this size a spreadsheet leaves multiples of 1000, and a float64 multiples of 16.
        if not np.any(ids % 1000) or (len(ids) > 5 and not np.any(ids % 16)):
            self._fail(role, 0, f"expected an id, {_MANGLED}")

    def numbers(self, role: str, missing: bool = False) -> np.ndarray:
        """The column as finite float64. With `missing`, empty cells are NaN and infinities pass."""
        column = self.cells[role]
        try:
            numbers = _to_numpy(column.cast(pa.float64(), safe=False))
        except (pa.ArrowException, TypeError):  # some cell is empty or is no plain number
            numbers = self._written_numbers(role)
        if not missing:
            self.refuse(role, ~np.isfinite(numbers), "expected a number")
        return numbers

    def integers(self, role: str) -> np.ndarray:
        """The column as int64."""
        try:
            return _to_numpy(self.cells[role].cast(pa.int64()))
        except (pa.ArrowException, TypeError):  # such as 12.0 or 1.2e3
            numbers = self.numbers(role)
        inexact = (numbers % 1 != 0) | (np.abs(numbers) > _EXACT_IN_FLOAT)
        self.refuse(role, inexact, "expected a whole number, without thousands separators")
        written = self.cells[role].cast(pa.string())
        if _matches(written, _INTEGER).any():
            self.refuse(role, _matches(written, r"^[1-9]\d?\d?\.000$"), "expected no thousands separator")
        return numbers.astype(np.int64)

    def where(self, accepted: Mapping[str, Sequence[str]]) -> Self:
        """The rows that hold an accepted value, in any letter case, in each of the given columns."""
        keep = np.ones(len(self), bool)
        for role, values in accepted.items():
            labels, codes = self.labels(role)
            found, wanted = ([_keyword(text) for text in texts] for texts in (labels, values))
            if absent := [value for value in values if _keyword(value) not in found]:
                raise ValueError(
                    f"{self.source}: no row has {self.headers[role]}={absent[0]}. "
                    f"The column holds {listed(sorted(filter(None, labels)), 30) or 'nothing'}"
                )
            keep &= np.isin(found, wanted)[codes]
        if accepted and not keep.any():
            columns = listed(self.headers[role] for role in accepted)
            raise ValueError(f"{self.source}: no row meets all of the conditions on {columns}")
        return self.keep(keep)

    def with_role(self, role: str, other: str) -> Self:
        """The table with the column of the role `other` serving for `role` too."""
        cells = self.cells.set_column(self.cells.column_names.index(role), role, self.cells[other])
        return replace(self, headers={**self.headers, role: self.headers[other]}, cells=cells)

    def _tidied(self) -> Self:
        cells, filled = self.cells, np.zeros(len(self), bool)
        for place, role in enumerate(cells.column_names):
            column = cells[role]
            if pa.types.is_dictionary(column.type):
                column = column.cast(column.type.value_type)
            if text := column.type in (pa.string(), pa.large_string()):
                # A quote that follows a space is not parsed as one.
                column = pc.utf8_trim(column, ' \t\r\n\xa0\u3000\0"')
            cells = cells.set_column(place, role, column)
            if not filled.all():
                filled |= _flags(pc.binary_length(column).cast(pa.bool_()) if text else column.is_valid())
        return replace(self, cells=cells).keep(filled)

    def refuse(self, role: str, bad: np.ndarray, expected: str) -> None:
        """Raise an error about the first of the `bad` rows, if there is one."""
        if bad.any():
            self._fail(role, int(bad.argmax()), expected)

    def _fail(self, role: str, row: int, expected: str) -> NoReturn:
        value = self.cells[role].slice(row, 1).to_pylist()[0]
        held = "is empty" if value in (None, "") else f"is {value!r:.80}"
        number = 1 + (row if self.rows is None else self.rows[row])
        header = self.headers[role] or "the unnamed column"
        raise ValueError(f"{self.source}, data row {number}: {header} {held}, {expected}")

    def keep(self, keep: np.ndarray) -> Self:
        """The rows that `keep` marks. Errors still give their places in the file."""
        if keep.all():
            return self
        kept = np.flatnonzero(keep)
        rows = kept if self.rows is None else self.rows[kept]
        return replace(self, cells=self.cells.filter(_to_arrow(keep)), rows=rows)

    def _distinct(self, role: str) -> tuple[pa.Array, np.ndarray]:
        """Parsing each distinct value once is what makes millions of rows quick."""
        chunks = self.cells[role].dictionary_encode(null_encoding="encode").chunks
        if not chunks:
            return pa.nulls(0, pa.string()), np.zeros(0, np.int32)
        return chunks[-1].dictionary, np.concatenate([_to_numpy(chunk.indices) for chunk in chunks])

    def _written_ids(self, role: str, texts: pa.Array, codes: np.ndarray) -> pa.Array:
        """Ids as int64 if all are plain integers, else as they are: "007" is not the id 7."""
        if not (integer := _matches(texts, _INTEGER)).all():
            if _matches(texts, r"^[0-9\x{ff10}-\x{ff19}]+$").all():  # full-width digits name the same neuron
                texts = pc.utf8_normalize(texts, "NFKC")
            if _matches(texts, _SAVED_BY_NUMPY).all() and not np.any(_to_numpy(texts.cast(pa.float64())) % 1):
                return texts.cast(pa.float64()).cast(pa.int64())
            absent = ~_matches(texts, ".") | _matches(texts, _SPREADSHEET_ERROR) | _matches(texts, _DATE_CELL)
            if integer.any():  # among names, NA and #3 may be names
                absent |= _matches(texts, _NO_VALUE) | _matches(texts, "^#")
            self.refuse(role, absent[codes], "expected an id")
            self.refuse(role, _matches(texts, _FROM_FLOAT)[codes], f"expected an id, {_MANGLED}")
            self.refuse(role, _matches(texts, _WITH_THOUSANDS)[codes], "expected an id without thousands separators")
            if _matches(texts, r"^\d{9,}$").any():
                self.refuse(role, ~_matches(texts, r"^\d+$")[codes], "expected a number like the other ids")
            if not _matches(texts, r"^(0|-?[1-9]\d*)(\.0+)?$").all():
                return texts
            texts = pc.replace_substring_regex(texts, r"\.0+$", "")
        try:
            return texts.cast(pa.int64())
        except pa.ArrowInvalid:  # past 63 bits
            return texts

    def _written_numbers(self, role: str) -> np.ndarray:
        labels, codes = self.labels(role)
        labels = [label.translate(_FROM_FULL_WIDTH) for label in labels]
        # One cell such as 12,5 shows that the column's commas are decimal. 1,234 alone could be either.
        decimal_comma = any(re.fullmatch(r"-?(0,\d+|\d+,(\d\d?|\d{4,}))([eE].*)?", text) for text in labels)
        numbers = np.full(len(labels), np.nan)
        for code, text in enumerate(labels):
            try:
                if not re.match(_NO_VALUE, text):
                    numbers[code] = float(text.replace(",", ".") if decimal_comma else text)
            except ValueError:
                hint = " without units or thousands separators" if re.match(r"\d", text) else ""
                self.refuse(role, codes == code, "expected a number" + hint)
        return numbers[codes]


def _keyword(text: str) -> str:
    """Unlike `fold` it keeps inner punctuation, which tells cell types such as R1-6 and R16 apart."""
    return unicodedata.normalize("NFKC", text).casefold().removesuffix(".")


def _texts(values: pa.Array) -> list[str]:
    return [unicodedata.normalize("NFC", text or "") for text in values.cast(pa.string()).to_pylist()]


def _matches(texts: pa.Array | pa.ChunkedArray, pattern: str) -> np.ndarray:
    return _flags(pc.match_substring_regex(texts, pattern))


def _flags(mask: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Nulls are false."""
    return _to_numpy(pc.and_kleene(mask.is_valid(), mask).cast(pa.uint8())).view(bool)


def _to_numpy(numbers: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Raises TypeError if there are nulls."""
    if isinstance(numbers, pa.ChunkedArray):
        numbers = pa.concat_arrays(numbers.chunks or [pa.nulls(0, numbers.type)])
    return np.from_dlpack(numbers)


def _to_arrow(mask: np.ndarray) -> pa.Array:
    bits = pa.py_buffer(np.packbits(mask, bitorder="little"))
    return pa.Array.from_buffers(pa.bool_(), len(mask), [None, bits])
