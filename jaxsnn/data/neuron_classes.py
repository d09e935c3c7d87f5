"""Choosing neurons by their annotations."""

import numpy as np

from jaxsnn._util.files import PathLike
from jaxsnn.data.neuron_table import read_neuron_table
from jaxsnn.data.table import Where, parse_where


def select_neurons(
    classification: PathLike, where: Where, *, neuron_id: str | None = None, sheet: str | None = None
) -> np.ndarray:
    """Find the neurons whose rows in a table meet some conditions.

    Args:
        classification: A table with a row per neuron.
        where: Conditions such as ["sub_class=sugar/water", "side=left"], or a mapping from columns to values.
            Those on different columns must all hold. Several values for one column are alternatives.
        neuron_id: The column of ids, where its name is not a usual one. "" is an unnamed index.
        sheet: The sheet of a workbook, where several could be meant.

    Returns:
        The ascending ids [neurons], as int64 or text.
    """
    filters, accepted = parse_where(where)
    table = read_neuron_table(classification, neuron_id, filters, {}, sheet)
    return np.unique(table.where(accepted).ids("id")[0])
