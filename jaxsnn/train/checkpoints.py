"""A run's folder: one checkpoint file that is replaced whole after each epoch."""

import json
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import jax
from flax import serialization

from jaxsnn._util import hosts
from jaxsnn._util.computations import is_key
from jaxsnn._util.computations import refuse_other as refuse_other
from jaxsnn._util.files import PathLike, atomic_path
from jaxsnn._util.locks import claim as claim

FORMAT, VERSION = "jaxsnn checkpoint", 2
FILE = "checkpoint.msgpack"


class Checkpoint(NamedTuple):
    settings: dict[str, Any]  # what identifies the run
    history: list[dict[str, float]]
    state: dict[str, Any]  # the last epoch's train state, as flax's state dict
    best: Any  # the parameters of the epoch with the lowest validation loss
    version: int = VERSION  # of the format, which tells how the settings were recorded


def pack_state(state: Any) -> dict[str, Any]:
    """Flax's state dict. The random keys that noisy optimisers hold become integers, which a file can take."""
    return serialization.to_state_dict(jax.tree.map(lambda x: jax.random.key_data(x) if is_key(x) else x, state))


def unpack_state(template: Any, packed: dict[str, Any]) -> Any:
    def unpack(like: Any, x: Any) -> Any:
        return jax.random.wrap_key_data(x, impl=jax.random.key_impl(like)) if is_key(like) else x

    return jax.tree.map(unpack, template, serialization.from_state_dict(template, packed))


def write_checkpoint(folder: PathLike, checkpoint: Checkpoint) -> None:
    if hosts.is_first():
        notes = json.dumps([checkpoint.settings, checkpoint.history])
        body = serialization.msgpack_serialize({"notes": notes, "state": checkpoint.state, "best": checkpoint.best})
        whole = {"format": FORMAT, "version": checkpoint.version, "crc32": zlib.crc32(body), "body": body}
        with atomic_path(Path(folder) / FILE) as scratch:
            scratch.write_bytes(serialization.msgpack_serialize(whole))


def find_checkpoint(folder: PathLike) -> Checkpoint | None:
    """What the first process finds in `folder`, on every process: hosts need not share a disk."""
    return hosts.from_first(lambda: read_checkpoint(folder) if (Path(folder) / FILE).exists() else None)


def read_checkpoint(folder: PathLike) -> Checkpoint:
    """Read what `fit` last saved.

    Args:
        folder: The run's folder.

    Returns:
        Its `settings`, its `history` with a row per epoch, the last train `state` as flax's state dict, the `best`
        epoch's parameters by path, and the `version` of the format.
    """
    path = Path(folder) / FILE
    content = path.read_bytes()
    try:
        whole = serialization.msgpack_restore(content)
        newer = whole["format"] == FORMAT and whole["version"] > VERSION
        intact = not newer and whole["format"] == FORMAT and zlib.crc32(whole["body"]) == whole["crc32"]
    except (ValueError, KeyError, TypeError):
        newer = intact = False
    if newer:
        raise ValueError(f"{path} was written by a newer jaxsnn (format {whole['version']}); upgrade to open it")
    if not intact:
        raise ValueError(f"{path} is damaged or is not a checkpoint; use another folder")
    body = serialization.msgpack_restore(whole["body"])
    settings, history = json.loads(body["notes"])
    return Checkpoint(settings, history, body["state"], body["best"], whole["version"])
