"""Paths such as "hidden.v" and "in.weights". A name may hold dots itself, so the last one divides."""


def owner_of(path: str) -> str:
    """The population or projection."""
    return path.rpartition(".")[0]


def field_of(path: str) -> str:
    """The variable or parameter."""
    return path.rpartition(".")[2]
