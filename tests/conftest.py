"""Keeps the tests out of the user's disk cache."""

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_disk_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PULLBACK_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
