"""Writing a chip's words, and test vectors for them."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jaxsnn._util import hosts
from jaxsnn._util.file_sets import FileSet
from jaxsnn._util.files import PathLike, check_replaceable
from jaxsnn._util.numpy_files import array_names, write_arrays
from jaxsnn._util.paths import field_of
from jaxsnn.chips.chip import Chip
from jaxsnn.chips.names import resolve_chip
from jaxsnn.drivers.simulation import simulate
from jaxsnn.network.network import Network


def export(net: Network, folder: PathLike, chip: str | Chip, inputs: Any = None) -> list[Path]:
    """Write a network's words under the names that the vendor's constructors take. docs/chips.md lists them.

    Args:
        net: A network of the chip's neurons, or a float one, which is mapped first.
        folder: Gets CHIP.npz, and with `inputs` CHIP-traces.npz. They replace both files of an earlier export.
        chip: "xylo-audio2", "xylo-audio3", "xylo-imu", "loihi", or a `Chip`.
        inputs: As in `simulate`. The second file has each population's "NAME.v" and "NAME.spikes" for them.

    Returns:
        The paths of the files.
    """
    chip = resolve_chip(chip)
    net = chip.map(net).net
    folder, words, traces = Path(folder), f"{chip.name}.npz", f"{chip.name}-traces.npz"
    files = {words: chip.words(net)}
    if inputs is not None:
        paths = [f"{name}.{variable}" for name, p in net.populations.items() for variable in sorted({"v", p.output})]
        run = simulate(net, inputs, chip, record=paths)
        files[traces] = {path: x.astype(np.int32) for path, x in run.traces.items()}
    if hosts.is_first():
        with (together := FileSet(folder, words)).claimed():
            for name, arrays in files.items():
                check_replaceable(folder / name, partial(_has_arrays_like, arrays))
            # A test bench would take the traces of an earlier export for those of the new words.
            stale = (folder / traces).is_file() and _has_arrays_like(["v"], folder / traces)
            writers = {name: partial(write_arrays, arrays=arrays, compress=True) for name, arrays in files.items()}
            together.replace(writers, [traces] if stale else [])
    return [folder / name for name in files]


def _has_arrays_like(names: Iterable[str], path: Path) -> bool:
    """Whether the file has a word or a variable of one of these `names`, in whichever population."""
    return not {*map(field_of, names)}.isdisjoint(map(field_of, array_names(path)))
