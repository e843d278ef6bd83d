import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_fit_pendulum_recovers_the_true_parameters():
    command = [sys.executable, "-m", "pullback", EXAMPLES / "fit_pendulum.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    rows = [line.split() for line in done.stdout.splitlines()[1:3]]
    fitted = {name: float(value) for name, _, value, _ in rows}
    assert fitted == pytest.approx({"length": 1.3, "friction": 0.25}, abs=0.005)
