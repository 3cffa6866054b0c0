import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_a_run_of_each_kind_survives_a_kill_at_a_random_moment():
    script = Path(__file__).parents[2] / "benchmarks/kills.py"
    done = subprocess.run([sys.executable, script, "25"], capture_output=True, text=True)
    assert done.stdout == "25 kills, 25 identical results\n" and done.returncode == 0, done.stderr
