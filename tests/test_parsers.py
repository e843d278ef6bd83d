"""Shape specifications and stored functions, damaged at random, work or get a clear error, within caps."""

import os
import random
import resource
import signal
import subprocess
import sys
from pathlib import Path

from export_files import mutated, stored

from pullback import export

ROUNDS = 20_000 if os.environ.get("PULLBACK_WHOLE_TABLES") else 400
MORE_BYTES, SECONDS_FOR_ONE = 500 << 20, 10
SOUND = ["(n, 2*m + 1)", "n*m - 3, _, ...", "max(n, m) // 4, n % 3", "floordiv(n^2, m), mod(n + m, 7)"]
PIECES = [*"nm_,()+-*^%09. \0é", "**", "//", "...", "max(", "(n+m)", "^8", "99999999999999999999", ">=", "=="]


def damaged(text, rng):
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(text) + 1)
        piece = rng.choice([*PIECES, text[start // 2 : start][:99]]) * rng.choice([1, 1, 1, 1, 2, 40, 5000])
        text = text[:start] + piece + text[start + rng.choice([0, 0, 1, 3]) :]
    return text


def fuzz():
    held = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, [held + MORE_BYTES] * 2)
    rng, files = random.Random(0), list(map(stored, ["model", "programs", "loops", "matrices"]))
    readers = [
        lambda: export.symbolic_shape(damaged(rng.choice(SOUND), rng)),
        lambda: export.symbolic_shape("n, m", constraints=[damaged("n >= 2*m + 1", rng)]),
        lambda: export.deserialize(mutated(rng.choice(files), rng)),
    ]
    for read in readers:
        refused = 0
        for _ in range(ROUNDS):
            signal.alarm(SECONDS_FOR_ONE)
            try:
                read()
            except ValueError:
                refused += 1
        assert 0 < refused < ROUNDS


def test_damaged_input_is_read_or_refused_within_little_memory_and_time():
    done = subprocess.run([sys.executable, __file__], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    fuzz()
