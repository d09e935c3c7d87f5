"""The host driver: runs lanes segment by segment, with what a pure function can't do in between."""

from collections.abc import Callable

import jax

from jaxsnn.drivers.active_set import ActiveSet
from jaxsnn.drivers.segments import Runner, Segment
from jaxsnn.engine import back_ends, chunks
from jaxsnn.engine.lanes import Progress, Setup


def drive(
    setup: Setup,
    progress: Progress,
    steps: int,
    chunk: int | None = None,
    on_segment: Callable[[Segment], None] = lambda segment: None,
) -> Progress:
    """Run `steps` steps. The result holds NumPy arrays."""
    chunk = chunks.check(chunk)
    progress, done = ActiveSet(setup, progress, steps).run(chunks.choose(setup, progress, steps, chunk), on_segment)
    if done < steps:
        shared = [name for name, feed in setup.feeds[0].items() if feed.batch != progress.divergence.shape]
        setup, kernel = back_ends.without_derivative(setup, progress, steps, shared)
        if kernel and not chunk:
            chunk = chunks.per_host_call(setup, progress, steps)
        runner = Runner(setup, progress, chunks.choose(setup, progress, steps, chunk), steps, kernel)
        segments = runner.segments(done, steps)
        # One segment ahead, so that the device works while the host records.
        waiting = next(segments)
        for segment in segments:
            on_segment(waiting)
            waiting = segment
        on_segment(waiting)
        progress = runner.progress
    return jax.device_get(progress)
