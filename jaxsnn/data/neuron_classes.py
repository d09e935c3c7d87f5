"""Choosing neurons by their annotations."""

import numpy as np

from jaxsnn._util.files import PathLike
from jaxsnn.data.edge_list import COLUMNS
from jaxsnn.data.table import Where, parse_where
from jaxsnn.data.table_file import read_table


def select_neurons(classification: PathLike, where: Where, *, neuron_id: str | None = None) -> np.ndarray:
    """The ascending ids of the rows that meet `where`, such as ["sub_class=sugar/water", "side=left"].

    Conditions on different columns must all hold. Several values for one column are alternatives.
    """
    accepted = parse_where(where)
    columns = {"id": COLUMNS["id"] if neuron_id is None else [neuron_id]}
    table = read_table(classification, columns | {name: [name] for name in accepted}, {})
    return np.unique(table.where(accepted).ids("id")[0])
