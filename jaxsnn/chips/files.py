"""Writing a chip's words, and test vectors for them."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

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
        folder: Gets CHIP.npz, and with `inputs` CHIP-traces.npz. Missing folders are made.
        chip: "xylo-audio2", "xylo-audio3", "xylo-imu", "loihi", or a `Chip`.
        inputs: As in `simulate`. The second file has each population's "NAME.v" and "NAME.spikes" for them.

    Returns:
        The paths of the files.
    """
    chip = resolve_chip(chip)
    net = chip.map(net).net
    files = {Path(folder, f"{chip.name}.npz"): chip.words(net)}
    if inputs is not None:
        paths = [f"{name}.{variable}" for name, p in net.populations.items() for variable in sorted({"v", p.output})]
        traces = simulate(net, inputs, chip, record=paths).traces
        files[Path(folder, f"{chip.name}-traces.npz")] = {path: x.astype(np.int32) for path, x in traces.items()}
    for path, arrays in files.items():
        check_replaceable(path, partial(_has_arrays_like, arrays))
    for path, arrays in files.items():
        write_arrays(path, arrays, compress=True)
    return list(files)


def _has_arrays_like(arrays: dict[str, Any], path: Path) -> bool:
    return not {*map(field_of, arrays)}.isdisjoint(map(field_of, array_names(path)))
