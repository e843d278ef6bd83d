"""Arrays on the GPU, the choice of a device, and the use of the driver."""

import gc
import pickle
import sys
from functools import partial

import numpy as np
import pytest
from transform_checks import normal

import pullback
import pullback.numpy as jnp
from pullback import lax
from pullback.backends.cuda import driver, teams

on_gpu = partial(pullback.jit, backend="gpu")
only_on_a_double = pytest.mark.parametrize("gpu", ["interpreter"], indirect=True)


def platform(x):
    return x.device.platform


def names(double):
    return [name for name, _ in double.calls]


def test_the_gpu_is_used_only_when_asked_for(gpu):
    double, x, [device] = pullback.jit(lambda x: 2 * x), normal(5), pullback.devices("gpu")
    placed = pullback.device_put(x, device)
    for _ in range(5):  # A function that is called often takes a shorter path.
        assert [platform(double(x)), platform(double(placed))] == ["cpu", "gpu"]
        with pullback.default_device(device):
            assert platform(double(x)) == "gpu"
    assert platform(pullback.device_put(placed, pullback.devices("cpu")[0])) == "cpu"
    np.testing.assert_array_equal(double(placed), 2 * x)


def test_jax_platforms_chooses(gpu):
    pullback.config.update("jax_platforms", "cuda,cpu")
    try:
        assert pullback.default_backend() == "gpu" and pullback.devices() == pullback.devices("gpu")
        assert platform(pullback.jit(jnp.sin)(np.ones(3))) == "gpu"
        x = normal(300, 300)
        for _ in range(3):  # What the GPU lacks works outside jit.
            np.testing.assert_allclose(
                jnp.linalg.inv(x + 40 * jnp.eye(300)) @ (x + 40 * jnp.eye(300)), np.eye(300), 0, 1e-5
            )
            np.testing.assert_array_equal(jnp.sort(x.ravel()), np.sort(x.ravel()))
            np.testing.assert_allclose(
                jnp.fft.ifft(jnp.fft.fft(x.ravel()[:10_007])), x.ravel()[:10_007], 0, 1e-4
            )
    finally:
        pullback.config.update("jax_platforms", None)


def test_a_device_array_is_an_array(gpu):
    x = np.asarray(normal(4, 3))
    placed = on_gpu(lambda x: x + 0)(x).block_until_ready()
    assert placed.is_ready()
    for same in (
        placed,
        pickle.loads(pickle.dumps(placed)),
        pullback.device_get(placed),
        placed.T.T,
        placed.copy(),
    ):
        np.testing.assert_array_equal(same, x)
    assert (float(placed[1, 2]), repr(placed)) == (x[1, 2], repr(jnp.asarray(x)))
    np.testing.assert_allclose(pullback.grad(on_gpu(lambda x: (x * x).sum()))(placed), 2 * x)
    np.testing.assert_array_equal(pullback.jit(lambda: placed * 2)(), 2 * x)
    np.testing.assert_array_equal(jnp.linalg.inv(placed[:3]), jnp.linalg.inv(x[:3]))


def test_dlpack_goes_both_ways(gpu):
    placed = on_gpu(lambda x: x + 1)(np.arange(6.0).reshape(2, 3))

    class Foreign:
        __dlpack__, __dlpack_device__ = placed.__dlpack__, placed.__dlpack_device__

    assert platform(copy := jnp.from_dlpack(Foreign())) == "gpu"
    np.testing.assert_array_equal(copy, placed)
    np.testing.assert_array_equal(np.from_dlpack(placed, device="cpu"), placed)


def test_callbacks_checks_and_symbolic_shapes(gpu):
    def step(total, x):
        return total + pullback.pure_callback(np.square, x, x), None

    assert on_gpu(lambda xs: lax.scan(step, 0.0, xs)[0])(np.arange(4.0)) == 14
    with pullback.checking("nan"), pytest.raises(FloatingPointError, match="test_gpu_runtime.py"):
        on_gpu(lambda x: jnp.log(x - 1).sum())(np.arange(99.0))
    mean = on_gpu(lambda x: x.sum() / x.shape[0], shapes=["(n,)"])
    assert [mean(np.arange(size * 1.0)) for size in (3, 101)] == [1, 50]


@only_on_a_double
def test_launches_do_not_wait_and_memory_returns(gpu):
    step = on_gpu(lambda x: x / x.sum() + 1)
    x = step(normal(5000))
    gpu.calls.clear()
    for _ in range(3):
        x = step(x)
    assert set(names(gpu)) == {"cuCtxSetCurrent", "cuMemAllocAsync", "cuLaunchKernel", "cuMemFreeAsync"}
    del x, step
    pullback.clear_caches()
    gc.collect()
    assert not gpu.allocations and not gpu.modules


@only_on_a_double
def test_failures_of_the_driver_name_their_cause(gpu):
    gpu.capacity, function = 1000, on_gpu(lambda x: x + 1)
    with pytest.raises(MemoryError, match="The GPU is out of memory"):
        function(normal(1000))
    function(normal(3))
    kernels, gpu.kernels = gpu.kernels, {}
    with pytest.raises(
        pullback.errors.JaxRuntimeError, match="cuLaunchKernel failed with CUDA_ERROR_LAUNCH_FAILED"
    ):
        function(normal(3))
    gpu.kernels = kernels
    np.testing.assert_array_equal(function(np.ones(3)), [2, 2, 2])


def test_a_missing_driver_or_extra_is_named(monkeypatch):
    pytest.importorskip("cuda.bindings")
    try:
        driver.Driver()
    except RuntimeError as error:
        assert "found no GPU with a working driver" in str(error) and "JAX_PLATFORMS=cpu" in str(error)
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    with pytest.raises(RuntimeError, match=r"pullback\[cuda\]"):
        driver.Driver()


@only_on_a_double
def test_nvidias_bindings_take_the_arguments_that_we_pass(gpu):
    """They convert their arguments first, and only then find that there is no driver."""
    from gpu_double import real

    try:
        real.cuDriverGetVersion()
        pytest.skip("there is a driver, which must not get the double's handles")
    except RuntimeError as error:
        absent = type(error)
    jnp.from_dlpack(on_gpu(lambda x: x + 1)(normal(3))).tolist()
    assert len(set(names(gpu))) >= 15
    for name, arguments in gpu.calls:
        with pytest.raises(absent):
            getattr(real, name)(*arguments) if name != "cuLaunchKernel" else real.cuInit(0)


@only_on_a_double
def test_the_interpreter_finds_a_missing_barrier(gpu, monkeypatch):
    monkeypatch.setattr(teams, "_waiting", list)
    with pytest.raises(pullback.errors.JaxRuntimeError):
        on_gpu(lambda x: lax.fori_loop(0, 3, lambda _, y: y + jnp.roll(y, 1), x))(normal(500))
    assert "race" in str(gpu.failures[0])
