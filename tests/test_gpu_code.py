"""The PTX that is written without a GPU: NVIDIA's assembler takes it, and it has the promised schedules."""

import importlib.metadata
import inspect
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from transform_checks import normal

import pullback
import pullback.numpy as jnp
from pullback import lax, vmap

WORKLOADS = Path(__file__).parent.parent / "benchmarks/workloads"


def lowered(function, *args):
    return pullback.jit(function).trace(*args).lower(lowering_platforms=("cuda",))


@pytest.fixture
def assemble(tmp_path):
    """Return a function that assembles PTX and gives the bytes that its kernels spill."""
    pytest.importorskip("cuda.bindings")
    [ptxas] = [x.locate() for x in importlib.metadata.files("nvidia-cuda-nvcc") if x.name == "ptxas"]

    def run(text):
        (source := tmp_path / "module.ptx").write_text(text)
        command = [ptxas, "-arch=sm_90", "-v", source, "-o", tmp_path / "module.cubin"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return sum(map(int, re.findall(r"(\d+) bytes spill stores", done.stderr)))

    return run


@pytest.mark.parametrize("family", ["arrays", "loops", "networks"])
def test_the_workloads_assemble(family, assemble, monkeypatch):
    for name, module in {"jax": pullback, "jax.numpy": jnp}.items():
        monkeypatch.setitem(sys.modules, name, module)
    names = runpy.run_path(str(WORKLOADS / f"{family}.py"))
    workloads = {name: x for name, x in names.items() if inspect.isfunction(x) and not name.startswith("_")}
    assert len(workloads) >= 7
    for name, workload in workloads.items():
        with pullback.enable_x64(name.endswith("_f64")):
            function, arguments = workload(np.random.default_rng(0))
            spilled = assemble(lowered(function, *arguments).as_text())
        assert not spilled or family != "arrays", name


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_small_factorizations_assemble(assemble, dtype):
    def factorized(x):
        return jnp.linalg.cholesky(x), jnp.linalg.inv(x), jnp.linalg.slogdet(x)

    with pullback.enable_x64():
        assert assemble(lowered(vmap(factorized), np.ones((1000, 3, 3), dtype)).as_text()) == 0


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint16", "int64", "float16", "bfloat16", "float64", "complex128"]
)
def test_every_width_of_element_assembles(assemble, dtype):
    with pullback.enable_x64():
        function = lambda x: (
            x.prod(1),
            x @ x.T,
            x.cumsum(),
            jnp.sin(x),
            x.real % 3,
            x.at[x.real.argmax(0)].set(x),
        )
        assert assemble(lowered(function, jnp.ones((90, 90), dtype)).as_text()) == 0


def test_arithmetic_is_rounded_as_on_the_cpu():
    """The assembler may fuse an operation that names no rounding, and `.ftz` and `.approx` lose digits."""
    text = lowered(
        lambda x, y: jnp.sqrt(x * y) / (x + y) + jnp.exp(x) - y, normal(999), normal(999)
    ).as_text()
    assert text.count(".entry") == 1 and "div.rn.f32" in text and "sqrt.rn.f32" in text
    assert not re.search(r"\b(add|sub|mul)\.f32|\.ftz|\.approx", text)


def launches_in_loops(function, *args):
    return len(re.findall(r"^ {4,}launch", lowered(function, *args).as_text("scheduled"), re.MULTILINE))


def pendulum(state, push=0.0):
    return jnp.stack([state[0] + 0.1 * state[1], state[1] - 0.1 * jnp.sin(state[0]) + push])


def test_a_mapped_loop_is_one_kernel_with_a_thread_for_each_lane():
    swing = lambda state: lax.fori_loop(0, 1000, lambda _, state: pendulum(state), state)
    assert launches_in_loops(vmap(swing), normal(100_000, 2)) == 0
    assert "barrier" not in lowered(vmap(swing), normal(100_000, 2)).as_text("scheduled")


def test_a_scan_with_a_small_state_stays_in_one_kernel():
    path = lambda state, pushes: lax.scan(lambda x, push: (pendulum(x, push), x), state, pushes)[1].sum()
    assert launches_in_loops(pullback.grad(path), normal(2), normal(5000)) == 0


@pytest.mark.parametrize(
    ("function", "need"),
    [
        (lambda x: x.ravel().argsort(), "sorting"),
        (jnp.fft.fft, "cuFFT"),
        (jnp.linalg.eigh, "cuSOLVER"),
        (jnp.linalg.inv, "cuSOLVER"),
    ],
)
def test_an_unsupported_operation_is_named_with_its_line(function, need):
    with pytest.raises(
        NotImplementedError, match=rf"test_gpu_code.py:\d+.* not supported on the GPU.*{need}"
    ):
        lowered(lambda x: function(x), normal(1031, 1031)).as_text()
