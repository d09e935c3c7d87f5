"""Processes for test_hosts.py: each prints how many it was joined with, or the errors of calls that differ."""

import json
import sys

import jax
import training_task as task

import jaxsnn as snn
from jaxsnn import train
from jaxsnn._util import hosts, slurm, startup


def error_of(call):
    try:
        call()
    except ValueError as error:
        return str(error)


if __name__ == "__main__":
    if sys.argv[1] == "impatient":
        slurm._PATIENCE_SECONDS, hosts._QUIET_SECONDS = 1, 0
    startup.start()
    if sys.argv[1] == "differ":
        own, (spikes, labels) = jax.process_index(), task.counts(4)
        calls = [
            lambda: snn.sweep(task.network(own), spikes, {"out.decay": [0.5]}, progress=False),
            lambda: snn.sweep(task.network(), spikes + own, {"out.decay": [0.5]}, progress=False),
            lambda: train.evaluate(task.network(), "out", train.Dataset(spikes + own, labels)),
            lambda: task.fit(seed=own),
            lambda: task.fit(learner=task.trainer(task.network(own))),
            lambda: snn.compare(task.network(own), spikes),
            lambda: snn.certify(task.network(), spikes + own),
            lambda: snn.evaluate(task.network(), spikes, labels, f"Q8.{8 + own}"),
        ]
        print(json.dumps([error_of(call) for call in calls]))
    else:
        print(json.dumps([jax.process_count(), hosts.is_first()]))
