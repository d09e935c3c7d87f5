"""Which rows of an edge list inhibit. Each rule returns a flag per row or neuron, and says what it did."""

from collections.abc import Collection

import numpy as np

from jaxsnn.data.table import Table, fold, listed

INHIBITORY = ("GABA", "GLUT")
PROBABILITIES = tuple(f"{name}_avg" for name in ("ach", "gaba", "glut", "da", "ser", "oct"))

_ABBREVIATIONS = {
    "acetylcholine": "ach",
    "cholinergic": "ach",
    "gabaergic": "gaba",
    "glu": "glut",
    "glutamate": "glut",
    "glutamatergic": "glut",
    "dopamine": "da",
    "serotonin": "ser",
    "octopamine": "oct",
    **dict.fromkeys(("", "na", "nan", "none", "unclear"), "unknown"),
}
_SIGN_WORDS = {"true": False, "excitatory": False, "+": False, "false": True, "inhibitory": True, "-": True}


def by_sign_column(edges: Table) -> tuple[np.ndarray, str]:
    """Per row, from numbers (negative inhibits) or words."""
    labels, codes = edges.labels("sign")
    if all(label.lower() in _SIGN_WORDS for label in labels):
        inhibits = np.array([_SIGN_WORDS[label.lower()] for label in labels])[codes]
    else:
        numbers = edges.numbers("sign")
        if fold(edges.headers["sign"]) == "excitatory" and numbers.min() >= 0:  # a flag of 0 or 1
            numbers = numbers - 0.5
        edges.refuse("sign", numbers == 0, "expected a positive or a negative number")
        inhibits = numbers < 0
    return inhibits, f"signs from the column {edges.headers['sign']}"


def by_transmitter(
    table: Table, neuron: np.ndarray, votes: np.ndarray, size: int, inhibitory: Collection[str]
) -> tuple[np.ndarray, str]:
    """Per neuron. Each row casts `votes` for a transmitter of its `neuron`, and the most votes win."""
    if "transmitter" in table:
        labels, codes = table.labels("transmitter")
        named = np.array([_transmitter(label) for label in labels])
        names = sorted(set(named.tolist()) - {"unknown"})
        ballots = (votes * (named == name)[codes] for name in names)
        columns = table.headers["transmitter"]
    else:
        roles = [role for role in PROBABILITIES if role in table]
        names = [role.removesuffix("_avg") for role in roles]
        ballots = (votes * np.nan_to_num(table.numbers(role, missing=True)) for role in roles)
        columns = listed(table.headers[role] for role in roles)
    winner, most = np.full(size, len(names)), np.zeros(size)
    for candidate, ballot in enumerate(ballots):
        tally = np.bincount(neuron, ballot, size)
        winner[tally > most] = candidate
        most = np.maximum(most, tally)
    names.append("unknown")
    negative = np.isin(names, [_transmitter(name) for name in inhibitory])
    counts = np.bincount(winner, minlength=len(names))
    found = (f"{'-' if negative[at] else '+'}{names[at].upper()} {counts[at]:,}" for at in np.flatnonzero(counts))
    return negative[winner], f"signs from each source neuron's transmitter in {columns} ({listed(found)})"


def has_transmitters(table: Table) -> bool:
    """Whether the table names transmitters, or gives the probabilities of the three main ones."""
    return "transmitter" in table or all(role in table for role in PROBABILITIES[:3])


def _transmitter(label: str) -> str:
    return _ABBREVIATIONS.get(fold(label), fold(label))
