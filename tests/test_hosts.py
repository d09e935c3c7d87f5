"""Processes are joined only if they are one job. All of it runs on loopback."""

import json
import os
import re
import socket
import subprocess
import sys

import hosts_task
import pytest


@pytest.fixture
def step(tmp_path):
    """Run tasks of a two-task Slurm step, each with its own arguments, and return what they print."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    env |= {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_NTASKS": "2", "SLURM_STEP_NUM_TASKS": "2"}
    env |= {"JAX_COORDINATOR_PORT": port, "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}"}
    env |= {"JAX_PLATFORMS": "cpu", "XDG_CACHE_HOME": str(tmp_path)}

    def run(*commands, **variables):
        tasks = [
            subprocess.Popen(
                [sys.executable, hosts_task.__file__, command],
                env=env | variables | {"SLURM_PROCID": str(index), "SLURM_LOCALID": str(index)},
                stdout=subprocess.PIPE,
            )
            for index, command in enumerate(commands)
        ]
        try:
            return [json.loads(task.communicate(timeout=300)[0].splitlines()[-1]) for task in tasks]
        finally:
            for task in tasks:
                task.kill()

    return run


def test_tasks_are_joined_only_while_they_run_the_same_command(step, tmp_path):
    assert step("a", "b") == [[1, True], [1, True]]
    assert step("a", "a") == [[2, True], [2, False]]
    assert not list((tmp_path / "jaxsnn/slurm").iterdir())


def test_a_task_that_nobody_answers_says_so_and_runs_alone(step, capfd):
    assert step("impatient") == [[1, True]]
    assert re.search("Waiting for the other tasks.*runs alone", capfd.readouterr().err, re.S)


def test_joined_processes_that_make_different_calls_all_get_an_error(step):
    first, second = step("differ", "differ", JAX_NUM_PROCESSES="2")
    assert first == second
    causes = [re.search(r"different calls \((.*)\);", error)[1] for error in first]
    assert causes == ["network", "inputs", "data", "seeds", "network", "network", "inputs", "arithmetics"]
