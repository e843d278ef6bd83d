"""What the cases in this folder have in common."""

import signal
import subprocess
import sys
import textwrap
import time

import numpy as np

import pullback

PATIENCE = 60  # seconds that a guarded step may take

PRELUDE = f"""\
import os, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
import numpy as np
import pullback, pullback.numpy as jnp
from pullback import lax

def watchdog():
    signal.alarm({PATIENCE})

"""


def f32(*values):
    return np.array(values, np.float32)


def both_ways(fun, *args):
    """The results of fun run op by op and run under jit, as NumPy values."""
    args = pullback.tree.map(pullback.numpy.asarray, args)
    return [pullback.tree.map(np.asarray, g(*args)) for g in (fun, pullback.jit(fun))]


def check(fun, args, want, rtol=0.0, atol=0.0):
    """fun(*args) gives want, op by op and under jit; exactly, unless a tolerance is given."""
    for got in both_ways(fun, *args):
        assert np.shape(got) == np.shape(want)
        if rtol or atol:
            np.testing.assert_allclose(got, want, rtol=rtol, atol=atol)
        else:
            np.testing.assert_array_equal(got, want)


def aligned_zeros(n):
    """A writable float32 vector on a 64-byte boundary, the kind that gets shared, not copied."""
    raw = np.zeros(4 * n + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + 4 * n].view(np.float32)


def run_script(folder, body, interrupt_after=None):
    """Run body in a new process; it must exit with status 0.

    The script calls watchdog() just before the step that may hang, so that start-up time
    does not count. With interrupt_after, it gets SIGINT soon after printing that word.
    """
    script, log = folder / "case.py", folder / "case.log"
    script.write_text(PRELUDE + textwrap.dedent(body))
    command = [sys.executable, str(script)]
    deadline = time.monotonic() + 3 * PATIENCE
    with log.open("w") as sink:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink)
        try:
            while interrupt_after and child.poll() is None and time.monotonic() < deadline:
                if interrupt_after in log.read_text():
                    time.sleep(0.5)
                    child.send_signal(signal.SIGINT)
                    break
                time.sleep(0.05)
            status = child.wait(max(deadline - time.monotonic(), 1))
        finally:
            child.kill()
            child.wait()
    assert status == 0, f"exit status {status} (-14 is the watchdog)\n{log.read_text()[-2000:]}"
