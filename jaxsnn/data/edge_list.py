"""Reading a connectome from a table of connections and, optionally, a table of neurons."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from jaxsnn._util.files import PathLike
from jaxsnn.data import signs
from jaxsnn.data.columns import INDEX, Columns, Wanted, missing_column
from jaxsnn.data.connectome import Connectome, run_starts, search_ids
from jaxsnn.data.neuron_table import read_neuron_table, with_ids_like
from jaxsnn.data.table import Table, Where, fold, parse_where
from jaxsnn.data.table_file import read_table

# The usual names for the two ends of an edge, best first.
_ENDS = (
    ("pre_root_id", "post_root_id"),
    ("pre_pt_root_id", "post_pt_root_id"),
    ("presynaptic_id", "postsynaptic_id"),
    ("bodyId_pre", "bodyId_post"),
    ("pre_id", "post_id"),
    ("pre", "post"),
    ("source", "target"),
    ("body_pre", "body_post"),
    ("presynaptic", "postsynaptic"),
    ("origin", "target"),
    ("from", "to"),
    ("Neuron 1", "Neuron 2"),
)
COLUMNS: dict[str, Sequence[str]] = {
    "pre": [pre for pre, _ in _ENDS],
    "post": [post for _, post in _ENDS],
    "synapses": ("syn_count", "synapses", "connectivity", "weight", "count", "Nbr", "Number of Connections"),
    "sign": ("sign", "excitatory"),
    "transmitter": ("nt_type", "transmitter", "neurotransmitter", "top_nt", "consensusNt", "predictedNt"),
}
_HINTS = {
    **dict.fromkeys(("pre", "post"), "Name them with pre= and post=, or with columns= if the table has no header"),
    "synapses": "Name it with synapses=, or pass count_rows=True to count each row as one synapse",
}
_MAX_SYNAPSES = 2**31 - 1


def read_connectome(
    connections: PathLike,
    neurons: PathLike | None = None,
    *,
    min_synapses: int = 1,
    where: Where | None = None,
    pre: str | None = None,
    post: str | None = None,
    synapses: str | None = None,
    sign: str | None = None,
    transmitter: str | None = None,
    neuron_id: str | None = None,
    count_rows: bool = False,
    inhibitory: Collection[str] = signs.INHIBITORY,
    columns: Sequence[str] | None = None,
    sheet: str | None = None,
    neuron_sheet: str | None = None,
) -> Connectome:
    """Read an edge list (text, .xlsx, Parquet or Feather), summing its rows per pair of neurons.

    Signs come from a sign column, else from transmitters in `neurons`, else from transmitters in
    `connections`, else they are positive. The result's `description` says which.

    Args:
        connections: A table with a row per connection, or several rows per pair. With no header, its
            columns are source, target and perhaps a weight or networkx's attributes.
        neurons: A table of all neurons, isolated ones too, and perhaps their transmitters.
        min_synapses: Drop the pairs whose total is lower. Their neurons stay.
        where: Keep only some rows, such as "type=chemical".
        pre: The column of source ids, where its name is not a usual one.
        post: Likewise, the column of target ids.
        synapses: Likewise, the column of synapse counts.
        sign: Likewise, the column of signs or of signed weights.
        transmitter: Likewise, the column of transmitters.
        neuron_id: Likewise, the column of ids in `neurons`. "" is an unnamed index.
        count_rows: Count each row as one synapse. A table of only sources and targets needs no telling.
        inhibitory: The transmitters that make a neuron's edges negative.
        columns: The names of the columns of `connections` in order, if it has no header.
        sheet: The sheet of `connections`, where several of a workbook could be meant.
        neuron_sheet: Likewise, the sheet of `neurons`.

    Returns:
        A `Connectome` with one edge for each connected pair.
    """
    if min_synapses < 1:
        raise ValueError(f"min_synapses is {min_synapses}, expected 1 or more")
    inhibitory = [inhibitory] if isinstance(inhibitory, str) else inhibitory
    named = {"pre": pre, "post": post, "synapses": synapses, "sign": sign, "transmitter": transmitter}
    names = COLUMNS | {role: [name] for role, name in named.items() if name is not None}
    filters, accepted = parse_where(where)

    chemistry = {"transmitter": names["transmitter"]}
    cells = None
    if neurons is not None:
        cells = read_neuron_table(neurons, neuron_id, {}, chemistry, neuron_sheet, has_edges=True)
    listed_chemistry = cells is not None and "transmitter" in cells

    required = {role: names[role] for role in ("pre", "post")} | filters
    optional = {} if listed_chemistry else chemistry | {role: [role] for role in signs.PROBABILITIES}
    if not count_rows:
        (optional if synapses is None else required)["synapses"] = names["synapses"]
    if sign is not None:
        required["sign"] = names["sign"]
    elif transmitter is None:
        optional["sign"] = names["sign"]
    elif not listed_chemistry:
        required["transmitter"] = names["transmitter"]
    wanted = Wanted(required, optional, _wormatlas_type, _HINTS, given_names=columns, edge_list=True)
    edges = read_table(connections, wanted, sheet).where(accepted)
    if not count_rows and "synapses" not in edges and sum(name not in INDEX for name in edges.names) > 2:
        raise missing_column(edges.source, names["synapses"], edges.names, _HINTS["synapses"])
    _refuse_received(edges)
    for table in (edges, cells):
        if table is not None and not len(table):
            raise ValueError(f"{table.source} has a header but no rows")

    ids, source, target, listed_at = _number_neurons(edges, cells)
    counts = _synapse_counts(edges)
    if "sign" in edges:
        inhibits, rule = signs.by_sign_column(edges)
    elif cells is not None and listed_chemistry:
        inhibits, rule = signs.by_transmitter(cells, listed_at, np.ones(len(cells)), len(ids), inhibitory)
        inhibits, rule = inhibits[source], f"{rule} of the neuron table"
    elif signs.has_transmitters(edges):
        inhibits, rule = signs.by_transmitter(edges, source, counts, len(ids), inhibitory)
        inhibits, rule = inhibits[source], f"{rule}, by majority of its synapses"
    else:
        inhibits, rule = np.zeros(len(edges), bool), "all signs positive: found no signs or transmitters"

    rows, totals = _sum_pairs(edges, source.astype(np.int64) * len(ids) + target, counts, inhibits)
    if totals.min() < min_synapses:
        rows, totals = np.arange(len(edges))[rows][totals >= min_synapses], totals[totals >= min_synapses]
    origin = f"{_account(edges, cells, accepted, min_synapses)}; {rule}"
    return Connectome(ids, source[rows], target[rows], totals, 1 - 2 * inhibits[rows].view(np.int8), origin)


def _wormatlas_type(names: Sequence[str]) -> Columns:
    return {"wormatlas_type": ["type"]} if "neuron1" in map(fold, names) else {}


def _refuse_received(edges: Table) -> None:
    """WormAtlas lists each chemical synapse twice: as sent (S, Sp), and backwards as received (R, Rp)."""
    if "wormatlas_type" in edges and fold(edges.headers["pre"]) == "neuron1":
        labels, codes = edges.labels("wormatlas_type")
        received = np.isin([fold(label) for label in labels], ["r", "rp"])[codes]
        fix = "Choose the rows that send, as in where={'Type': ['S', 'Sp']}"
        edges.refuse("wormatlas_type", received, f"which repeats a synapse from its receiving side. {fix}")


def _number_neurons(edges: Table, cells: Table | None) -> tuple[np.ndarray, ...]:
    """The ascending ids, and indices into them of each row's source, its target and each listed neuron."""
    ends = {role: edges.ids(role) for role in ("pre", "post")}
    if cells is None:
        ids = np.sort(np.concatenate([values for values, _ in ends.values()]))
        ids, listed_at = ids[run_starts(ids)], np.zeros(0, np.intp)
        edges.refuse_rounded("pre", ids)
    else:
        cells = with_ids_like(cells, str(ends["pre"][0][0]))
        values, codes = cells.ids("id")
        ids, ranks = np.unique(values, return_inverse=True)
        listed_at = ranks[codes]
        cells.refuse("id", np.bincount(listed_at)[listed_at] > 1, "expected each neuron only once")
    indices = []
    for role, (values, codes) in ends.items():
        found, known = search_ids(ids, values)
        if cells is not None and not known.all():
            column = cells.headers["id"] or "the unnamed column"
            cause = f"which {cells.source} does not list ({np.count_nonzero(~known):,} such ids)"
            edges.refuse(role, ~known[codes], f"{cause}. Are both from one release, and its ids in {column}?")
        indices.append(found[codes])
    return ids, *indices, listed_at


def _synapse_counts(edges: Table) -> np.ndarray:
    if "synapses" not in edges:
        return np.ones(len(edges), np.int64)
    counts, header = edges.integers("synapses"), edges.headers["synapses"]
    if edges.headers.get("sign") == header:
        counts = np.abs(counts)
    edges.refuse("synapses", counts < 0, f"expected a count. If it is a signed weight, pass sign={header!r}")
    edges.refuse("synapses", counts > _MAX_SYNAPSES, f"expected at most {_MAX_SYNAPSES:,}")
    return counts


def _sum_pairs(
    edges: Table, pairs: np.ndarray, counts: np.ndarray, inhibits: np.ndarray
) -> tuple[np.ndarray | slice, np.ndarray]:
    """One row of each pair, in ascending order of the pairs, and the pair's total."""
    if np.all(pairs[1:] > pairs[:-1]):
        return slice(None), counts
    order = np.argsort(pairs)
    first = run_starts(pairs[order])
    starts = np.flatnonzero(first)
    totals = np.add.reduceat(counts[order], starts)
    bad = np.zeros(len(pairs), bool)
    if "sign" in edges:
        bad[order[run_starts(inhibits[order]) & ~first]] = True
        edges.refuse("sign", bad, "but another row gives the same pair the other sign")
    bad[order[starts[totals > _MAX_SYNAPSES]]] = True
    edges.refuse("synapses", bad, f"which takes the pair's total past {_MAX_SYNAPSES:,}")
    return order[starts], totals


def _account(edges: Table, cells: Table | None, accepted: Columns, min_synapses: int) -> str:
    headers = edges.headers
    columns = f"{headers['pre']} to {headers['post']}, {headers.get('synapses', 'one synapse a row')}"
    parts = [f"{len(edges):,} rows of {Path(edges.source).name} ({columns})"]
    parts += [f"only {headers[role]}={' or '.join(values)}" for role, values in accepted.items()]
    if min_synapses > 1:
        parts.append(f"pairs with at least {min_synapses} synapses")
    if cells is not None:
        parts.append(f"neurons from {Path(cells.source).name}")
    return ", ".join(parts)
