"""The command's compilation cache is bounded, and a user's own settings win."""

import json
import os
import subprocess
import sys

from jaxsnn._util.startup import CACHE_BYTES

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
