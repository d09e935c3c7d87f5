"""The contents of a .nir file, which is HDF5, read only once it is known to hold as much as it declares."""

import math
import os
from pathlib import Path
from typing import Any

import h5py

from jaxsnn._util.files import PathLike

_BEST_COMPRESSION = 1032  # of gzip, which `nir.write` uses
_MAX_VALUES = 2 * 10**8


class _RefusedError(Exception):
    """HDF5 can read the file, but it is not safe to."""


def read_fields(path: PathLike) -> dict[str, Any]:
    """A file's `node` and `version`, with groups as nested dicts and datasets as arrays or text."""
    with Path(path).open("rb") as stream:
        try:
            with h5py.File(stream) as file:
                datasets: list[tuple[dict[str, Any], str, h5py.Dataset]] = []
                fields = _outline(file, datasets, set())
                _check_sizes([dataset for *_, dataset in datasets], os.fstat(stream.fileno()).st_size)
                for group, name, dataset in datasets:
                    value = dataset[()]
                    group[name] = value.decode() if isinstance(value, bytes) else value
                return {"node": fields["node"], "version": fields.get("version", "")}
        except _RefusedError as error:
            raise ValueError(f"{path} {error}") from None
        except (OSError, KeyError, RuntimeError, ValueError, TypeError, AttributeError) as error:
            raise ValueError(f"{path} is damaged, or is not a NIR file ({error})") from None


def _outline(group: h5py.Group, datasets: list[Any], seen: set[Any]) -> dict[str, Any]:
    """The groups as nested dicts. The datasets are left unread in `datasets`, each with its dict and its name."""
    fields: dict[str, Any] = {}
    for name in group:
        # Links can lead to other files, or make a few groups stand for billions.
        item = group[name] if isinstance(group.get(name, getlink=True), h5py.HardLink) else None
        if item is None or item.id in seen or (isinstance(item, h5py.Dataset) and (item.is_virtual or item.external)):
            raise _RefusedError(f"has a link in place of {name!r}; a NIR file holds its own data")
        if isinstance(item, h5py.Group):
            seen.add(item.id)
            fields[name] = _outline(item, datasets, seen)
        elif isinstance(item, h5py.Dataset):
            datasets.append((fields, name, item))
    return fields


def _check_sizes(datasets: list[h5py.Dataset], file_bytes: int) -> None:
    """A dataset that was never written takes no room, whatever its shape. Reading also unpacks whole chunks."""
    values = declared_bytes = 0
    for dataset in datasets:
        size = max(math.prod(dataset.shape or ()), math.prod(dataset.chunks or ()))
        values += size
        declared_bytes += size * dataset.dtype.itemsize
        unwritten = size * dataset.dtype.itemsize > 2**20 + _BEST_COMPRESSION * dataset.id.get_storage_size()
        if unwritten or declared_bytes > _BEST_COMPRESSION * file_bytes:
            raise _RefusedError(
                f"declares {dataset.name} with shape {dataset.shape}, which is more than its {file_bytes:,} bytes hold"
            )
        if values > _MAX_VALUES:
            raise _RefusedError(f"has more than {_MAX_VALUES:,} values, which is the limit")
