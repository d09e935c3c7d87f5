"""The host driver: runs lanes segment by segment, with what a pure function can't do in between."""

from collections.abc import Callable

import jax

from jaxsnn.backends.job import Request, describe
from jaxsnn.backends.selection import select
from jaxsnn.drivers.active_set import ActiveSet
from jaxsnn.drivers.segments import Runner, Segment
from jaxsnn.drivers.shared_program import for_any_format, in_arithmetic
from jaxsnn.engine.lanes import Carry, Setup


def drive(
    setup: Setup,
    carry: Carry,
    steps: int,
    request: Request,
    on_segment: Callable[[Segment], None] = lambda segment: None,
) -> Carry:
    """Run `steps` steps. The result holds NumPy arrays."""
    arithmetic = carry.lanes[-1].state.arithmetic
    if request.any_format:
        setup, carry = for_any_format(setup, carry)
    job = describe(setup, carry, steps, request)
    plan, planned = select(setup, carry, job)
    done = 0
    if plan.sleeping:
        carry, done = ActiveSet(setup, carry, job, plan.sleeping).run(on_segment)
    if done < steps:
        runner = Runner(plan, planned, carry)
        segments = runner.segments(done, steps)
        # One segment ahead, so that the device works while the host records.
        waiting = next(segments)
        for segment in segments:
            on_segment(waiting)
            waiting = segment
        on_segment(waiting)
        carry = runner.carry
    return jax.device_get(in_arithmetic(carry, arithmetic))
