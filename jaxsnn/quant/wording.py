"""Reports as text and as plain data. Each measure is one value, an array over a batch, or None."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np


def listing(title: str, lines: Mapping[str, Any]) -> str:
    return "\n".join([title, *(f"  {label:<20}{text}" for label, text in lines.items() if text is not None)])


def verdict(flags: Any) -> str | None:
    if np.ndim(flags):
        return f"{np.sum(flags):,} of {np.size(flags):,} samples ({np.mean(flags):.2%})"
    return None if flags is None else "yes" if flags else "no"


def spread(values: Any, style: str = ".4g") -> str | None:
    if not np.ndim(values):
        return None if values is None else format(values, style)
    known = values[~np.isnan(values)]
    parts = [f"median {np.median(known):{style}}", f"least {known.min():{style}}"] if len(known) else []
    return ", ".join(parts + [f"undefined for {len(values) - len(known):,}"] * (len(known) < len(values)))


def counted(by_path: Mapping[str, Mapping[str, int]]) -> str | None:
    return ", ".join(f"{path} ({each['count']:,} of {each['of']:,})" for path, each in by_path.items()) or None


def plain(measures: Mapping[str, Any]) -> dict[str, Any]:
    """Python numbers and lists, with None for NaN and the infinities, which JSON lacks."""

    def convert(x: Any) -> Any:
        x = np.asarray(x)
        return (np.where(np.isfinite(x), x.astype(object), np.array(None)) if x.dtype.kind == "f" else x).tolist()

    return {name: jax.tree.map(convert, value) for name, value in measures.items()}
