"""What a chain of NIR's stateless nodes becomes: a projection with shared weights if it can, or else one matrix."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from jaxsnn.io.nir.graph import MAX_CONNECTIONS, check_size
from jaxsnn.io.nir.layers import Layer, Matrix
from jaxsnn.network.convolution import Conv, Pool
from jaxsnn.network.projection import Projection
from jaxsnn.network.windows import per_channel

Chain = tuple[Layer, ...]  # in the order that a signal passes them


def product(a: Matrix, b: Matrix) -> Matrix:
    entries = a.shape[0] * b.shape[1]
    if sparse.issparse(a) and sparse.issparse(b):
        entries = min(entries, int(np.diff(b.tocsr().indptr)[a.tocsr().indices].sum()) // 4)
    check_size("connections, joined with the nodes before it", entries)
    return a @ b


def multiplied_out(chain: Chain, sources: int) -> Matrix:
    """The chain as one matrix, in which every place has its own copy of a kernel."""
    check_size("connections", max((layer.connections for layer in chain), default=0))
    check_size("connections, with the nodes before it", sum(layer.connections for layer in chain), 2 * MAX_CONNECTIONS)
    matrix = sparse.eye_array(sources, format="csr")
    for layer in chain:
        assert layer.matrix is not None
        matrix = product(layer.matrix(), matrix)
    return matrix


def shared(chain: Chain, gain: np.ndarray) -> Callable[..., Projection] | None:
    """The `Conv` or `Pool` of a chain times each target's `gain`, once it is given a source, a target and a delay.

    It is None unless the chain is a convolution with at most one pooling on each side, a pooling alone, or a pooling
    and then matrices. Factors that are the same throughout a channel may stand anywhere.
    """
    sliding = [layer.slide for layer in chain if layer.slide]
    kernels = [slide for slide in sliding if slide.kernel is not None]
    if not sliding or len(kernels) > 1:
        return None
    main = kernels[0] if kernels else sliding[0]
    poolings: dict[str, Any] = {}
    shape, passed = sliding[0].input_shape, False
    factors: dict[bool, Any] = {False: np.ones(1), True: np.ones(1)}  # before and after the main layer
    for position, layer in enumerate((*chain, Layer(gain.shape, factors=lambda: gain))):
        if slide := layer.slide:
            side = "after" if passed else "before"
            if slide.input_shape != shape or (slide.pooling and (side in poolings or (passed and not kernels))):
                return None
            poolings |= {side: slide.pooling} if slide.pooling else {}
            shape, passed = slide.output_shape, passed or slide is main
        elif layer.factors and (own := per_channel(layer.factors(), shape[0])) is not None:
            factors[passed] = factors[passed] * own
        elif kernels or not passed or any(later.slide for later in chain[position:]):
            return None
        else:
            matrix = multiplied_out(chain[position:], math.prod(shape))
            if sparse.issparse(matrix):
                return None
            on_sources = np.repeat(np.broadcast_to(factors[False] * factors[True], shape[0]), math.prod(shape[1:]))
            weights = np.ascontiguousarray((gain[:, None] * matrix * on_sources).T)
            return partial(Pool, pooling=poolings["before"], input_shape=main.input_shape, weights=weights)
    if main.kernel is None:
        weights = factors[False] * factors[True]
        weights = weights if np.ptp(weights) else weights[0]
        return partial(Pool, pooling=poolings["before"], input_shape=main.input_shape, weights=weights)
    outputs, channels, *_ = main.kernel.shape
    groups = main.input_shape[0] // channels
    on_channels = np.broadcast_to(factors[False], groups * channels).reshape(groups, -1).repeat(outputs // groups, 0)
    weights = (main.kernel.T * on_channels.T * factors[True]).T
    options: dict[str, Any] = {"stride": main.window.stride, "padding": main.padding, "dilation": main.window.dilation}
    return partial(Conv, weights=weights, input_shape=sliding[0].input_shape, groups=groups, **options, **poolings)
