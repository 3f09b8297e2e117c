import time

import pytest

from mqcli import Searcher
from mqcli.utils.cache import DiskCache


@pytest.fixture
def searcher():
    """A searcher with the test's empty cache."""
    return Searcher(device="cpu")


@pytest.fixture(scope="module")
def shared_cache(tmp_path_factory):
    """The cache of `shared_searcher`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MQ_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        return DiskCache()


@pytest.fixture(scope="module")
def shared_searcher(shared_cache):
    """A searcher whose models and cache last for the module."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MQ_CACHE_DIR", str(shared_cache.path))
        return Searcher(device="cpu")


@pytest.fixture
def advanced_clock(monkeypatch):
    """Makes new files look old enough for the cache to store their digests."""
    get_time = time.time
    monkeypatch.setattr(time, "time", lambda: get_time() + 10)
