import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).parent.parent

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real data sets. Tests that need it skip without it."""
    folder = os.environ.get("JAXSNN_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set JAXSNN_DATA to a folder of data sets")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def script(tmp_path_factory):
    """Run a script of the project, such as "experiments/rate_sweep.py", as a user would."""
    cache = tmp_path_factory.mktemp("cache")

    def run(path, *args, check=True):
        done = subprocess.run(
            [sys.executable, ROOT / path, *map(str, args)],
            capture_output=True,
            text=True,
            env={**os.environ, "XDG_CACHE_HOME": str(cache)},
        )
        assert not check or done.returncode == 0, done.stderr
        return done

    return run
