"""Tables with a row per neuron, whose ids are in a named column or in a pandas index."""

import numpy as np

from jaxsnn._util.files import PathLike
from jaxsnn.data.columns import INDEX, Columns, Wanted
from jaxsnn.data.table import Table, fold
from jaxsnn.data.table_file import read_table

ID_NAMES = ("root_id", "pt_root_id", "bodyId", "id", "neuron_id", "neuron", "name", "cell", "flywire_id", "body")
_NAME_IT = "Pass neuron_id= to name the column of ids"
_MAX_ROW_NUMBER = 10**8


def read_neuron_table(
    path: PathLike,
    neuron_id: str | None,
    required: Columns,
    optional: Columns,
    sheet: str | None,
    has_edges: bool = False,
) -> Table:
    """The table, with its ids in the role "id". `has_edges` if an edge list will check those ids."""
    ids = [*ID_NAMES, *INDEX] if neuron_id is None else [neuron_id] if neuron_id else INDEX
    index = {"index": INDEX} if neuron_id is None and has_edges else {}
    table = read_table(path, Wanted({"id": ids, **required}, {**optional, **index}, hints={"id": _NAME_IT}), sheet)
    if neuron_id is None and table.headers["id"] in INDEX:
        _refuse_row_numbers(table, has_edges)
    return table


def with_ids_like(table: Table, example: str) -> Table:
    """The table, with its index as its ids if that holds `example` and a column such as `name` does not."""
    if "index" in table and example not in table.labels("id")[0] and example in table.labels("index")[0]:
        table = table.with_role("id", "index")
        _refuse_row_numbers(table, has_edges=True)
    return table


def _refuse_row_numbers(table: Table, has_edges: bool) -> None:
    """pandas and R also save plain row numbers as an unnamed column."""
    ids, _ = table.ids("id")
    if ids.dtype.kind != "i" or not len(ids) or ids.max() > _MAX_ROW_NUMBER:
        return
    counts_rows = ids.min() in (0, 1) and np.ptp(ids) == len(table) - 1
    has_other_ids = any(fold(name).endswith(("id", "ids")) for name in table.names)
    if has_other_ids or (counts_rows and not has_edges):
        raise ValueError(
            f"{table.source} has an unnamed column that could hold ids or row numbers. "
            f"{_NAME_IT}, or neuron_id='' for the unnamed one"
        )
