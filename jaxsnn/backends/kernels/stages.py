"""The code of one step: its rows, grouped into as few passes as the products between them allow."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jaxsnn.backends.kernels import elementwise, events, transposed
from jaxsnn.backends.kernels.code import INDEX, Place
from jaxsnn.backends.kernels.layout import Memory, Output
from jaxsnn.backends.kernels.rows import ELEMENTWISE, Row, ancestors

_BY_EVENTS = {
    "by_events": events.emit_by_events,
    "by_edges": events.emit_by_edges,
    "outer": events.emit_outer,
    "by_taps": events.emit_by_taps,
    "edges_outer": events.emit_edges_outer,
}
_TRANSPOSED = {"transposed": transposed.emit_matrix, "edges_transposed": transposed.emit_edges}


class Team(NamedTuple):
    """The few samples that take a step together, to share a pass over the weights: `count` of them, one of `sizes`."""

    count: Any = 1
    sizes: Collection[int] = (1,)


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
    for stage in stages:
        _emit_stage(memory, stage, places, replacing, team)


def _emit_stage(
    memory: Memory, stage: Sequence[Row], places: Mapping[Row, Place], replaced: Mapping[Row, Any], team: Team
) -> None:
    code, row = memory.code, stage[0]
    if row.op in _TRANSPOSED:
        for size in sorted(team.sizes):
            with code.if_then(code.icmp_signed("==", team.count, INDEX(size))):
                _TRANSPOSED[row.op](code, row, places, size)
        return
    used = [each for row in stage for each in (*row.args, row) if each in places]
    with code.range(team.count) as sample:
        addresses = {each: code.at(places[each].pointer, sample, places[each].stride) for each in used}
        if row.op in ELEMENTWISE:
            elementwise.emit_pass(code, stage, addresses, replaced)
        elif row.op in _BY_EVENTS:
            _BY_EVENTS[row.op](memory, row, addresses)
        else:
            elementwise.emit_reduction(code, row, addresses)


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
        waiting = [rest for group in waiting if (rest := [row for row in group if row in left])]
