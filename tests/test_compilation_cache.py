"""The command's compilation cache is bounded and holds kernels too, and a user's own settings win."""

import gc
import json
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxsnn as snn
from jaxsnn._util.startup import CACHE_BYTES
from jaxsnn.backends.kernels.cpu import loading

PROGRAM = """
import json, jax
from jaxsnn._util import startup
startup.start()
jax.jit(lambda x: x + 1)(1.0)
print(json.dumps(jax.config.values["jax_compilation_cache_max_size"]))
"""


def limit(home, **variables):
    env = {name: value for name, value in os.environ.items() if not name.startswith("JAX_COMPILATION")}
    env |= {"XDG_CACHE_HOME": str(home), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0", **variables}
    return json.loads(subprocess.check_output([sys.executable, "-W", "error::UserWarning", "-c", PROGRAM], env=env))


def test_a_cache_that_grew_without_a_bound_is_cut_down_and_still_stores(tmp_path):
    (folder := tmp_path / "jaxsnn/xla").mkdir(parents=True)
    for index in range(3):
        with (folder / f"old{index}-cache").open("wb") as file:
            file.truncate(CACHE_BYTES // 2)
    assert limit(tmp_path) == CACHE_BYTES
    assert sum(path.stat().st_size for path in folder.glob("*-cache")) <= CACHE_BYTES
    assert list(folder.glob("jit*-cache")) and list(folder.glob("old*-cache"))


def test_a_users_own_limit_and_folder_are_left_as_they_are(tmp_path):
    assert limit(tmp_path, JAX_COMPILATION_CACHE_MAX_SIZE="-1") == -1
    assert limit(tmp_path, JAX_COMPILATION_CACHE_DIR=str(tmp_path / "own")) == -1
    assert list((tmp_path / "own").glob("jit*-cache"))


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU's kernels are kept apart from their programs")
def test_a_kernel_is_compiled_once_and_a_damaged_or_unusable_cache_only_costs_time(tmp_path, monkeypatch):
    net, compiled, compile_ = snn.Network({"n": snn.LIF(77, bias=np.linspace(0, 0.4, 77))}), [], loading._compile
    expected = snn.simulate(net, None, "Q8.8", steps=40, backend="xla").counts["n"]
    monkeypatch.setattr(loading, "_compile", lambda source: compiled.append(source) or compile_(source))

    def compiles_with(folder):
        """As a new process would."""
        jax.clear_caches()
        gc.collect()
        loading.free_unused()
        compiled.clear()
        monkeypatch.setattr(type(jax.config), "values", jax.config.values | {"jax_compilation_cache_dir": str(folder)})
        assert (snn.simulate(net, None, "Q8.8", steps=40, backend="kernel").counts["n"] == expected).all()
        return len(compiled)

    assert [compiles_with(tmp_path), compiles_with(tmp_path)] == [1, 0]
    (entry,) = tmp_path.glob("jaxsnn_kernel*-cache")
    entry.write_bytes(entry.read_bytes()[:-9])
    assert [compiles_with(tmp_path), compiles_with(tmp_path), compiles_with(entry / "not a folder")] == [1, 0, 1]
