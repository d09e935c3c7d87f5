"""Several devices and hosts give one device's results."""

import os
import socket
import subprocess
import sys

import pandas as pd
import pytest
import sweep_task


@pytest.mark.parametrize(("hosts", "devices"), [(1, 3), (2, 1)])
def test_sweeps_and_batches_spread_without_changing_a_bit(hosts, devices, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    env = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices), "XDG_CACHE_HOME": str(tmp_path)}
    if hosts > 1:
        env |= {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address, "JAX_NUM_PROCESSES": "2"}
    processes = [
        subprocess.Popen(
            [sys.executable, sweep_task.__file__, tmp_path / f"host{index}"],
            env=env | {"JAX_PROCESS_ID": str(index)},
            stdout=subprocess.PIPE,
            text=True,
        )
        for index in range(hosts)
    ]
    try:
        printed = [process.communicate(timeout=300)[0].split()[-2:] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert printed == [[str(hosts), str(hosts * devices)]] * hosts
    assert not (tmp_path / "host1").exists()
    for name, expected in zip(["sweep", "counts"], sweep_task.results(), strict=True):
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / f"host0/{name}.csv"), expected, check_dtype=False)
