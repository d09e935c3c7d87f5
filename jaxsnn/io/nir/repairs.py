"""Corrections for exporters whose graph is not the network that their tool runs."""

import numpy as np

from jaxsnn.io.nir.graph import GraphNode

_SPATIAL_AXES = {"Conv1d": 2, "Conv2d": 3, "SumPool2d": 3, "AvgPool2d": 3}  # of their input, with the channels


def drop_sample_axes(nodes: dict[str, GraphNode]) -> dict[str, GraphNode]:
    """Give each Input the shape of one step. The exporter writes that of its example, with the batch and time."""
    repaired = dict(nodes)
    flattens = any(node.kind == "Flatten" for node in nodes.values())
    for node in nodes.values():
        axes = 1 if node.kind in ("Linear", "Affine") and not flattens else _SPATIAL_AXES.get(node.kind)
        for name in node.sources:
            if axes and nodes[name].kind == "Input":
                repaired[name] = nodes[name]._replace(fields={"shape": nodes[name].numbers("shape").ravel()[-axes:]})
    return repaired


def repair_spyx(nodes: dict[str, GraphNode]) -> dict[str, GraphNode]:
    """Spyx adds a recurrent layer's input to its neurons, but writes it as going through the recurrent weights.

    It also flattens feature maps with the channels last, and writes NIR's Flatten, which has them first.
    """
    repaired = dict(nodes)
    has_maps = any(node.kind in _SPATIAL_AXES for node in nodes.values())
    for name, node in nodes.items():
        if name.endswith(".w_rec") and (neurons := name.removesuffix("w_rec") + "lif") in node.sources:
            outside = [source for source in node.sources if source != neurons]
            repaired[name] = node._replace(sources=[neurons])
            repaired[neurons] = nodes[neurons]._replace(sources=[*nodes[neurons].sources, *outside])
        elif node.kind == "Flatten" and has_maps:
            repaired[name] = node._replace(kind="FlattenChannelsLast")
        elif node.kind == "SumPool2d" and np.any(node.fields.get("padding")):
            raise ValueError(
                f"NIR node {name!r} pools with Spyx's 'SAME' padding, which it writes wrongly; use 'VALID'"
            )
    return repaired
