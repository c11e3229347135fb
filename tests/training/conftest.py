import pytest

from tests import tiny


@pytest.fixture(scope="package")
def store(tmp_path_factory):
    """Twelve patients of eight tiles, in one shard: fewer shards than ranks."""
    return tiny.tile_store(tmp_path_factory.mktemp("cohort"))
