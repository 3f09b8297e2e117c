import shutil

import pytest

from mqcli import Searcher
from tests.cli.constants import ACTION, VIDEO


@pytest.fixture(scope="module")
def cache_template(tmp_path_factory, select_backbone):
    directory = tmp_path_factory.mktemp("cache-template")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MQ_CACHE_DIR", str(directory))
        [result] = Searcher().query(VIDEO, ACTION)
    assert len(result.moments) == 1
    return directory


@pytest.fixture
def warm_cache(cache_template, cache_directory):
    """Fill the cache with the tiny backbone's features of VIDEO and result for ACTION."""
    shutil.copytree(cache_template, cache_directory)
