"""Which of a table's columns a reader wants, and under what names."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from jaxsnn.data.table import fold, listed

# For each role, the names that its column may have, best first.
Columns = Mapping[str, Sequence[str]]

# A pandas index with no name: as saved in text, as saved again after a read, and in Parquet or Feather.
INDEX = ("", "Unnamed: 0", "__index_level_0__")


@dataclass(frozen=True)
class Wanted:
    """What a reader asks of a table."""

    required: Columns
    optional: Columns = field(default_factory=dict)
    derived: Callable[[Sequence[str]], Columns] | None = None  # finds more columns among the file's names
    hints: Mapping[str, str] = field(default_factory=dict)  # by role: what to do if its column is missing
    given_names: Sequence[str] | None = None  # the user's names for the columns of a file with no header
    edge_list: bool = False  # whether a file with no header may be read as source, target and weight

    @property
    def known(self) -> set[str]:
        """The folded names that mark a line as the header."""
        return {fold(name) for names in (*self.optional.values(), *self.required.values()) for name in names}

    def places(self, source: str, names: Sequence[str]) -> dict[str, int]:
        """For each role that the table has, the place of its column among `names`."""
        places = {}
        for role, choices in self._columns(names).items():
            found = _find(choices, names)
            if len(found) > 1:
                name = next(name for name in choices if fold(name) == fold(names[found[0]]))
                raise ValueError(f"{source} has {len(found)} columns {name}, expected one")
            if found:
                places[role] = found[0]
            elif role in self.required:
                raise missing_column(source, choices, names, self.hints.get(role))
        return places

    def met_by(self, names: Sequence[str]) -> bool:
        """Whether every required column is among `names`."""
        columns = self._columns(names)
        return all(_find(columns[role], names) for role in self.required)

    def _columns(self, names: Sequence[str]) -> Columns:
        return {**self.optional, **self.required, **(self.derived(names) if self.derived else {})}


def missing_column(source: str, choices: Sequence[str], names: Sequence[str], hint: str | None) -> ValueError:
    """The error for a table whose columns, `names`, include none of `choices`."""
    expected = " or ".join([name for name in dict.fromkeys(choices) if name not in INDEX][:7]) or "without a name"
    found = listed((name or "(no name)" for name in names), 30)
    return ValueError(f"{source} has no column {expected}. Its columns are {found}" + (f". {hint}" if hint else ""))


def _find(choices: Sequence[str], names: Sequence[str]) -> list[int]:
    """The places of the best of `choices` that is there. Only the first column can be an unnamed index."""
    folded = [fold(name) for name in names]
    for choice in map(fold, choices):
        if found := [place for place, name in enumerate(folded) if name == choice and (name or place == 0)]:
            return found
    return []
