"""The code of one step: its rows, grouped into as few passes as the products between them allow."""

from collections.abc import Iterable, Iterator, Mapping

from jaxsnn.backends.kernels.code import Place
from jaxsnn.backends.kernels.device import Team
from jaxsnn.backends.kernels.layout import Memory, Output
from jaxsnn.backends.kernels.rows import ELEMENTWISE, Row, ancestors


def emit_step(memory: Memory, known: Mapping[Row, Place], outputs: Iterable[Output], team: Team | None = None) -> None:
    """Compute the outputs from the rows whose places are `known`, for a team or for one sample."""
    team = team or Team()
    places, replacing = dict(known), {}
    for output in (output for output in outputs if output.row is not output.replaces):
        row = output.row
        if row in places or row.op == "constant" or row.width != output.width:
            row = Row("copy", (row,), row.dtype, output.width)
        places[row], replacing[row] = output.place, output.replaces
    stages = list(_stages([row for row in ancestors(replacing, known) if row.args and row not in known]))
    turn = {row: number for number, stage in enumerate(stages) for row in stage}
    # A pass reads an entry before it writes it, but a product goes on reading while it writes.
    read_until = {arg: turn[row] + (row.op not in ELEMENTWISE) for row in turn for arg in row.args}
    for row, replaced in replacing.items():
        if read_until.get(replaced, 0) > turn[row]:  # type: ignore[arg-type]
            stages.append([late := Row("copy", (row,), row.dtype, row.width)])
            places[late] = places.pop(row)
    for stage in stages:
        for arg in (arg for row in stage for arg in row.args if arg not in stage):
            if arg not in places and arg.op != "constant":
                places[arg] = memory.take(arg.width * arg.dtype.itemsize, max(team.sizes))
    memory.device.emit_stages(memory, stages, places, replacing, team)


def _stages(rows: list[Row]) -> Iterator[list[Row]]:
    """Connected elementwise rows of one width make a pass, which is split only if it feeds itself."""
    groups = {row: [row] for row in rows}
    for row in (row for row in rows if row.op in ELEMENTWISE):
        for arg in row.args:
            if arg in groups and arg.op in ELEMENTWISE and arg.width == row.width and groups[arg] is not groups[row]:
                merged = sorted(groups[arg] + groups[row], key=lambda each: each.serial)
                groups.update(dict.fromkeys(merged, merged))
    waiting, left = [group for row, group in groups.items() if row is group[0]], set(rows)

    def ready(group: list[Row]) -> list[Row]:
        found: dict[Row, None] = {}
        for row in group:
            if all(arg in found or arg not in left for arg in row.args):
                found[row] = None
        return list(found)

    while waiting:
        stage = next((group for group in waiting if ready(group) == group), None) or max(map(ready, waiting), key=len)
        yield stage
        left.difference_update(stage)
        number = next(number for number, group in enumerate(waiting) if stage[0] in group)
        waiting[number] = [row for row in waiting[number] if row in left]
        if not waiting[number]:
            del waiting[number]
