"""Keeps the tests out of the user's disk cache, and gives them a GPU."""

import pytest

import pullback


@pytest.fixture(scope="session", autouse=True)
def private_disk_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PULLBACK_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(params=["interpreter", "emulator", "hardware"])
def gpu(request):
    """Has `backend="gpu"` run on a double of the driver, which it gives, or on a real GPU."""
    if request.param == "hardware":
        try:
            pullback.devices("gpu")
        except RuntimeError:
            pytest.skip("there is no GPU")
    with pytest.importorskip("gpu_double").installed(request.param) as double:
        yield double
